#pragma once

#include <cstdint>
#include <filesystem>

namespace netlap {

/// Folders whose subfolders are classes.
struct ImageSplits {
  std::filesystem::path training;
  std::filesystem::path validation;  ///< empty if there is none
};

/// `folder` itself, or its subfolders for training and validation. Throws an InputError if its
/// subfolders seem not to be classes, but none of them is clearly for training. `scored` is the
/// model's number of classes, which can settle that, or 0.
ImageSplits find_image_splits(const std::filesystem::path& folder, int64_t scored);

}  // namespace netlap
