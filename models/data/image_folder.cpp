#include "models/data/image_folder.h"

#include <algorithm>

#include "models/data/image_files.h"
#include "runtime/base/notice.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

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
  auto images = std::make_shared<ImageFiles>(with_image_size(input, size), options);
  for (const fs::path& file : images_under(folder)) {
    PlannedOutputs::expect_spared(file);
    images->add(file, kIgnoredClass);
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
  auto images = std::make_shared<ImageFiles>(with_image_size(input, size), options);
  std::vector<fs::path> others = files_outside(folder, present);
  for (const std::string& name : present) {
    const auto known = std::ranges::find(classes, name);
    if (known == classes.end()) {
      fail("{} has a class \"{}\" that the training images do not", folder.string(), name);
    }
    for (const fs::path& file : images_under(folder / name, SIZE_MAX, &others)) {
      PlannedOutputs::expect_spared(file);  // Later it would pass for an unreadable sample.
      images->add(file, known - classes.begin());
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
