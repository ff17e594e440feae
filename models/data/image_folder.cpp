#include "models/data/image_folder.h"

#include <algorithm>
#include <cmath>

#include "models/files/image.h"
#include "ops/cpu/evaluate.h"
#include "runtime/scalar_math.h"
#include "runtime/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// Editors, notebooks and archivers leave such things in folders.
bool is_stray(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX";
}

std::vector<fs::path> images_under(const fs::path& folder, size_t most = SIZE_MAX) {
  std::vector<fs::path> found;
  for (fs::recursive_directory_iterator at(folder); at != end(at) && found.size() < most; ++at) {
    if (is_stray(at->path())) {
      at.disable_recursion_pending();
    } else if (is_image_file(at->path()) && at->is_regular_file()) {
      found.push_back(at->path());
    }
  }
  std::ranges::sort(found);
  return found;
}

/// The distribution of torchvision's RandomResizedCrop. Draws from numbers 1 and up of the stream.
Box random_box(const Tensor& image, const ImageFormat& format, int64_t stream) {
  const auto height = static_cast<double>(image.shape()[0]);
  const auto width = static_cast<double>(image.shape()[1]);
  int64_t drawn = 0;
  const auto draw = [&](double low, double high) {
    return low + (high - low) * scalar::uniform(stream, ++drawn);
  };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * draw(0.08, 1);
    const double aspect = std::pow(4.0 / 3, draw(-1, 1));
    Box box{.width = std::sqrt(area * aspect), .height = std::sqrt(area / aspect)};
    if (box.width > width || box.height > height) continue;
    box.left = draw(0, width - box.width);
    box.top = draw(0, height - box.height);
    return box;
  }
  return central_box(image, format, 1);
}

class ImageFolder : public Dataset {
 public:
  ImageFolder(const Signature& input, int64_t size) : input_(input.name), dtype_(input.dtype) {
    const std::vector<Dimension> shape = input.shape.value_or(std::vector<Dimension>(4));
    const auto is_channels = [&](int axis) {
      return shape[axis].size == 1 || shape[axis].size == 3;
    };
    if (shape.size() == 4) channels_last_ = is_channels(3) && !is_channels(1);
    if (shape.size() != 4 || !is_float(dtype_) ||
        !(channels_last_ || is_channels(1) || !shape[1].size)) {
      fail("images need an input of floats [batch, 1 or 3, height, width], but \"{}\" is {}",
           input.name, to_string(input));
    }
    format_.channels = shape[channels_last_ ? 3 : 1].size.value_or(3);
    format_.height = shape[channels_last_ ? 1 : 2].size.value_or(size);
    format_.width = shape[channels_last_ ? 2 : 3].size.value_or(size);
  }

  void add(fs::path file, int64_t label) { files_.emplace_back(std::move(file), label); }

  int64_t size() const override { return std::ssize(files_); }

  BatchTypes sample_types(int /*bucket*/) const override {
    const Shape shape = permuted({format_.channels, format_.height, format_.width}, order());
    return {{input_, {dtype_, shape}}, {kTarget, {DType::I64, {}}}};
  }

  NamedTensors sample(int64_t index, std::optional<uint64_t> variation) const override {
    const auto& [file, label] = files_[index];
    const Tensor image = read_image(file);
    const auto stream = static_cast<int64_t>(variation.value_or(0));
    const Box box = variation ? random_box(image, format_, stream) : central_box(image, format_);
    const Tensor pixels =
        sample_image(image, box, format_, variation && scalar::uniform(stream, 0) < 0.5);
    return {{input_, cpu::materialize({pixels, View::row_major(pixels.type())}, order())},
            {kTarget, Tensor::of<int64_t>({}, {label})}};
  }

 private:
  Axes order() const { return channels_last_ ? Axes{1, 2, 0} : Axes{0, 1, 2}; }

  std::string input_;
  DType dtype_;
  bool channels_last_ = false;
  ImageFormat format_;
  std::vector<std::pair<fs::path, int64_t>> files_;
};

}  // namespace

std::vector<std::string> list_classes(const fs::path& folder) {
  std::vector<std::string> classes;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && !is_stray(entry) && !images_under(entry, 1).empty()) {
      classes.push_back(entry.path().filename().string());
    }
  }
  std::ranges::sort(classes);
  return classes;
}

std::shared_ptr<const Dataset> open_image_folder(const fs::path& folder,
                                                 const std::vector<std::string>& classes,
                                                 const Signature& input, int64_t size) {
  const std::vector<std::string> present = list_classes(folder);
  if (present.empty()) {
    fail("{} holds neither IDX files nor a subfolder of JPEG or PNG images for each class",
         folder.string());
  }
  auto images = std::make_shared<ImageFolder>(input, size);
  for (const std::string& name : present) {
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end()) {
      fail("{} has a class \"{}\" that the training images do not", folder.string(), name);
    }
    for (fs::path& file : images_under(folder / name)) {
      images->add(std::move(file), known - classes.begin());
    }
  }
  return images;
}

}  // namespace netlap
