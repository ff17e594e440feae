#include "models/data/image_folder.h"

#include <algorithm>
#include <cmath>

#include "models/data/array_dataset.h"
#include "models/files/image.h"
#include "runtime/base/notice.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// Editors, notebooks and archivers leave such things in folders.
bool is_stray(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db";
}

/// Other files go into `others`, if it is given.
std::vector<fs::path> images_under(const fs::path& folder, size_t most = SIZE_MAX,
                                   std::vector<fs::path>* others = nullptr) {
  std::vector<fs::path> found;
  for (fs::recursive_directory_iterator at(folder); at != end(at) && found.size() < most; ++at) {
    if (is_stray(at->path())) {
      at.disable_recursion_pending();
    } else if (is_image_file(at->path()) && at->is_regular_file()) {
      found.push_back(at->path());
    } else if (others != nullptr && !at->is_directory()) {
      others->push_back(at->path());
    }
  }
  std::ranges::sort(found);
  return found;
}

/// The files that are not images, in all of `folder` but its (sorted) classes.
std::vector<fs::path> files_outside(const fs::path& folder,
                                    const std::vector<std::string>& classes) {
  std::vector<fs::path> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_stray(entry) || std::ranges::binary_search(classes, entry.path().filename().string()))
      continue;
    if (entry.is_directory()) {
      images_under(entry, SIZE_MAX, &others);
    } else if (!is_image_file(entry)) {
      others.push_back(entry);
    }
  }
  return others;
}

/// The distribution of torchvision's RandomResizedCrop. Draws from numbers 1 and up of the stream.
std::optional<Box> random_box(const Tensor& image, int64_t stream) {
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
  return std::nullopt;
}

/// The input, with every size of an image fixed.
Signature with_image_size(Signature input, int64_t size) {
  if (!input.shape) input.shape.emplace(4);
  std::vector<Dimension>& shape = *input.shape;
  if (shape.size() != 4) {
    fail("images need an input [batch, channels, height, width], but \"{}\" is {}", input.name,
         to_string(input));
  }
  const bool channels_last = shape[3].size == 1 || shape[3].size == 3;
  for (int axis = 1; axis < 4; ++axis) {
    shape[axis].size = shape[axis].size.value_or(axis == 1 && !channels_last ? 3 : size);
  }
  return input;
}

class ImageFolder : public Dataset {
 public:
  ImageFolder(Signature input, ImageOptions options)
      : input_(std::move(input)),
        options_(options),
        type_(row_of(image_input(Tensor::full({DType::U8, {1, 1, 3}}, 0), input_), 0).type()) {}

  void add(fs::path file, int64_t label) { files_.emplace_back(std::move(file), label); }

  int64_t size() const override { return std::ssize(files_); }

  BatchTypes sample_types(int /*bucket*/) const override {
    if (files_[0].second == kIgnoredClass) return {{input_.name, type_}};
    return {{input_.name, type_}, {kTarget, {DType::I64, {}}}};
  }

  NamedTensors sample(int64_t index, std::optional<uint64_t> variation) const override {
    const auto& [file, label] = files_[index];
    const Tensor image = read_image(file);
    ImageOptions options = options_;
    if (variation) {
      options.box = random_box(image, static_cast<int64_t>(*variation));
      options.mirrored = scalar::uniform(static_cast<int64_t>(*variation), 0) < 0.5;
    }
    return {{input_.name, image_input(image, input_, options)},
            {kTarget, Tensor::of<int64_t>({}, {label})}};
  }

  std::string name_of(int64_t index) const override { return files_[index].first.string(); }

 private:
  Signature input_;
  ImageOptions options_;
  TensorType type_;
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

std::vector<fs::path> list_images(const fs::path& folder) { return images_under(folder); }

std::shared_ptr<const Dataset> open_unlabelled_images(const fs::path& folder,
                                                      const Signature& input, int64_t size,
                                                      const ImageOptions& options) {
  auto images = std::make_shared<ImageFolder>(with_image_size(input, size), options);
  for (fs::path& file : images_under(folder)) {
    PlannedOutputs::expect_spared(file);
    images->add(std::move(file), kIgnoredClass);
  }
  if (images->size() == 0)
    fail("{} holds neither IDX files nor JPEG or PNG images", folder.string());
  return images;
}

std::shared_ptr<const Dataset> open_image_folder(const fs::path& folder,
                                                 const std::vector<std::string>& classes,
                                                 const Signature& input, int64_t size,
                                                 const ImageOptions& options) {
  const std::vector<std::string> present = list_classes(folder);
  if (present.empty()) {
    fail("{} holds neither IDX files nor a subfolder of JPEG or PNG images for each class",
         folder.string());
  }
  auto images = std::make_shared<ImageFolder>(with_image_size(input, size), options);
  std::vector<fs::path> others = files_outside(folder, present);
  for (const std::string& name : present) {
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end()) {
      fail("{} has a class \"{}\" that the training images do not", folder.string(), name);
    }
    for (fs::path& file : images_under(folder / name, SIZE_MAX, &others)) {
      PlannedOutputs::expect_spared(file);  // Later it would pass for an unreadable sample.
      images->add(std::move(file), known - classes.begin());
    }
  }
  notice(fmt::format("{}: {} images in {} classes, from \"{}\" to \"{}\"", folder.string(),
                     images->size(), present.size(), present.front(), present.back()));
  if (!others.empty()) {
    notice(fmt::format("leaving out {} files that are not JPEG or PNG, such as {}", others.size(),
                       std::ranges::min(others).string()));
  }
  return images;
}

}  // namespace netlap
