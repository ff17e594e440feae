#include "models/data/idx_dataset.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <set>

#include "models/files/file_kind.h"
#include "models/files/stored_array.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestHeader = 4 + 4 * 255;

/// Stops once it has more than `limit` bytes, so a file cannot take more room than it declares.
ByteSource gunzip(const ByteSource& zipped, int64_t limit, const std::string& name) {
  z_stream stream{};
  if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK)
    fail_device<OutOfMemory>("zlib is out of memory");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
  Spool plain = reading(name, [&] { return Spool(limit > kLargestHeldArray); });
  std::string input;
  std::array<char, 1 << 16> chunk{};
  for (int status = Z_OK; status != Z_STREAM_END && plain.size() <= limit;) {
    if (stream.avail_in == 0) {
      input = zipped.text(static_cast<int64_t>(stream.total_in), chunk.size());
      stream.next_in = reinterpret_cast<const Bytef*>(input.data());
      stream.avail_in = input.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail("{} is cut short or damaged", name);
    reading(name, [&] { plain.append({chunk.data(), chunk.size() - stream.avail_out}); });
  }
  return std::move(plain).finish();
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
  IdxDataset(StoredArray images, StoredArray labels, const Signature& input)
      : images_(std::move(images)),
        labels_(std::move(labels)),
        input_(input.name),
        type_{input.dtype, sample_shape(input, {images_.type.shape[1], images_.type.shape[2]})} {}

  int64_t size() const override { return labels_.type.count(); }

  BatchTypes sample_types(int /*bucket*/) const override {
    return {{input_, type_}, {kTarget, {DType::I64, {}}}};
  }

  NamedTensors sample(int64_t index, std::optional<uint64_t> /*variation*/) const override {
    Tensor pixels = images_.rows(index, 1);
    if (is_float(type_.dtype)) {
      pixels = pixels.cast(DType::F32);
      for (float& pixel : pixels.values<float>()) pixel /= 255;
    }
    return {{input_, pixels}, {kTarget, labels_.rows(index, 1).reshaped({})}};
  }

 private:
  StoredArray images_;
  StoredArray labels_;
  std::string input_;
  TensorType type_;
};

StoredArray index_idx(const ByteSource& file, const std::string& name) {
  reject_placeholder(file.text(0, 64), name);
  const bool zipped = file.text(0, 2) == "\x1f\x8b";
  const ByteSource start = zipped ? gunzip(file, kLargestHeader, name) : file;
  const TensorType type = parse_header(start.text(0, kLargestHeader), name);
  const int64_t header = 4 + 4 * type.rank();
  const ByteSource bytes = zipped ? gunzip(file, header + type.bytes(), name) : file;
  if (bytes.size() - header != type.bytes()) {
    fail("{} declares {}, but holds {}", name, to_string(type),
         bytes.size() - header < type.bytes() ? "less" : "more");
  }
  return {type, bytes.part(header, type.bytes())};
}

}  // namespace

Tensor parse_idx(std::string_view bytes, const std::string& name) {
  return index_idx(ByteSource::viewing(bytes), name).whole();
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
  const StoredArray pixels = index_idx(ByteSource::open(images), images.string());
  const StoredArray classes = index_idx(ByteSource::open(labels), labels.string());
  const Shape& shape = pixels.type.shape;
  if (shape.size() != 3 || pixels.type.count() == 0 || classes.type.shape != Shape{shape[0]}) {
    fail("expected images [n,height,width] and labels [n], but {} is {} and {} is {}",
         images.string(), to_string(shape), labels.string(), to_string(classes.type.shape));
  }
  return std::make_shared<IdxDataset>(pixels.by_rows(), classes.by_rows(), input);
}

}  // namespace netlap
