#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "models/data/dataset.h"
#include "models/files/image_input.h"

namespace netlap {

/// The names of the subfolders that hold images, sorted: a class's number is its place here.
std::vector<std::string> list_classes(const std::filesystem::path& folder);

/// The JPEG and PNG files in a folder and below it, sorted, without hidden ones.
std::vector<std::filesystem::path> list_images(const std::filesystem::path& folder);

/// The JPEG and PNG files under each class's subfolder, prepared as for inference. Augmentation
/// is a random crop of 8% to 100% of the area and a random mirroring; without it the
/// centre is taken. `size` serves where the input leaves its height and width open.
std::shared_ptr<const Dataset> open_image_folder(const std::filesystem::path& folder,
                                                 const std::vector<std::string>& classes,
                                                 const Signature& input, int64_t size,
                                                 const ImageOptions& options);

/// The same for all images in a folder and below it. Its samples have no target.
std::shared_ptr<const Dataset> open_unlabelled_images(const std::filesystem::path& folder,
                                                      const Signature& input, int64_t size,
                                                      const ImageOptions& options);

}  // namespace netlap
