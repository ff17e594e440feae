#include "models/data/idx_dataset.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "models/data/array_dataset.h"
#include "models/files/file_kind.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestHeader = 4 + 4 * 255;

/// Stops once it has more than `limit` bytes, so a file cannot take more memory than it declares.
std::string gunzip(std::string_view bytes, size_t limit, const std::string& name) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK)
    fail_device<OutOfMemory>("zlib is out of memory");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
  std::string plain;
  std::array<unsigned char, 1 << 16> chunk{};
  for (int status = Z_OK; status != Z_STREAM_END && plain.size() <= limit;) {
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data()) + stream.total_in;
    stream.avail_in = std::min(bytes.size() - stream.total_in, chunk.size());
    stream.next_out = chunk.data();
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail("{} is cut short or damaged", name);
    plain.append(reinterpret_cast<const char*>(chunk.data()), chunk.size() - stream.avail_out);
  }
  return plain;
}

TensorType parse_header(std::string_view bytes, const std::string& name) {
  if (!bytes.starts_with(std::string_view("\0\0\x08", 3)) || bytes.size() < 4) {
    fail("{} is not an IDX file of unsigned bytes", name);
  }
  TensorType type{DType::U8, Shape(static_cast<uint8_t>(bytes[3]))};
  if (std::ssize(bytes) < 4 + 4 * type.rank()) fail("{} ends within its header", name);
  for (int64_t i = 0; i < 4 * type.rank(); ++i) {
    type.shape[i / 4] = type.shape[i / 4] * 256 + static_cast<uint8_t>(bytes[4 + i]);
  }
  return type;
}

bool has(const fs::path& path, std::string_view word) {
  return path.filename().string().find(word) != std::string::npos;
}

fs::path labels_of(const fs::path& images) {
  std::string name = images.filename().string();
  if (name.find("idx3") == std::string::npos || name.find("images") == std::string::npos) {
    fail("{} is not named like IDX images, such as t10k-images-idx3-ubyte", images.string());
  }
  name.replace(name.rfind("images"), 6, "labels");
  name.replace(name.rfind("idx3"), 4, "idx1");
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  const fs::path plain = images.parent_path() / name;
  const fs::path zipped = images.parent_path() / (name + ".gz");
  return fs::is_regular_file(plain) || !fs::exists(zipped) ? plain : zipped;
}

/// The model's shape for one image: [1, height, width] where it leaves sizes open.
Shape sample_shape(const Signature& input, const Shape& image) {
  Shape shape = {1, image[0], image[1]};
  if (!input.shape) return shape;
  const std::vector<Dimension>& declared = *input.shape;
  if (declared.size() == 3) shape = image;
  if (declared.size() == 2) shape = {element_count(image)};
  const bool same_rank = declared.size() == shape.size() + 1;
  for (size_t i = 0; same_rank && i < shape.size(); ++i) {
    shape[i] = declared[i + 1].size.value_or(shape[i]);
  }
  if (same_rank && element_count(shape) == element_count(image)) return shape;
  fail("the images are {}x{} grey pixels, but input \"{}\" is {}", image[0], image[1], input.name,
       to_string(input));
}

class IdxDataset : public Dataset {
 public:
  IdxDataset(Tensor images, Tensor labels, const Signature& input)
      : images_(std::move(images)),
        labels_(std::move(labels)),
        input_(input.name),
        type_{input.dtype, sample_shape(input, row_of(images_, 0).shape())} {}

  int64_t size() const override { return labels_.count(); }

  BatchTypes sample_types(int /*bucket*/) const override {
    return {{input_, type_}, {kTarget, {DType::I64, {}}}};
  }

  NamedTensors sample(int64_t index, std::optional<uint64_t> /*variation*/) const override {
    Tensor pixels = row_of(images_, index);
    if (is_float(type_.dtype)) {
      pixels = pixels.cast(DType::F32);
      for (float& pixel : pixels.values<float>()) pixel /= 255;
    }
    return {{input_, pixels}, {kTarget, row_of(labels_, index)}};
  }

 private:
  Tensor images_;
  Tensor labels_;
  std::string input_;
  TensorType type_;
};

}  // namespace

Tensor parse_idx(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  const bool zipped = bytes.starts_with("\x1f\x8b");
  std::string plain = zipped ? gunzip(bytes, kLargestHeader, name) : "";
  const TensorType type = parse_header(zipped ? plain : bytes, name);
  const size_t size = 4 + 4 * type.rank() + type.bytes();
  if (zipped) bytes = plain = gunzip(bytes, size, name);
  if (bytes.size() != size) {
    fail("{} declares {}, but holds {}", name, to_string(type),
         bytes.size() < size ? "less" : "more");
  }
  Tensor array(type);
  std::memcpy(array.data(), bytes.data() + size - type.bytes(), type.bytes());
  return array;
}

bool is_idx_images(const fs::path& path) {
  return has(path, "images") && has(path, "idx3") && fs::is_regular_file(path);
}

fs::path find_idx_images(const fs::path& folder, IdxPart part) {
  std::set<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const bool of_part =
        part == IdxPart::Training ? has(path, "train") : has(path, "t10k") || has(path, "test");
    const bool hidden = path.filename().string().starts_with('.');
    if (of_part && !hidden && is_idx_images(path)) found.insert(path);
  }
  return found.empty() ? fs::path() : *found.begin();
}

std::shared_ptr<const Dataset> open_idx_dataset(const fs::path& images, const Signature& input) {
  const fs::path labels = labels_of(images);
  Tensor pixels = parse_idx(read_file(images), images.string());
  Tensor classes = parse_idx(read_file(labels), labels.string());
  if (pixels.rank() != 3 || pixels.count() == 0 || classes.shape() != Shape{pixels.shape()[0]}) {
    fail("expected images [n,height,width] and labels [n], but {} is {} and {} is {}",
         images.string(), to_string(pixels.shape()), labels.string(), to_string(classes.shape()));
  }
  return std::make_shared<IdxDataset>(std::move(pixels), std::move(classes), input);
}

}  // namespace netlap
