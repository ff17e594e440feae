#pragma once

#include <array>
#include <optional>

#include "models/files/image.h"
#include "models/network.h"

namespace netlap {

/// What is not set is ImageNet's for a colour input. A grey one gets the whole image, in [0, 1].
struct ImageOptions {
  std::optional<std::array<float, 3>> mean;
  std::optional<std::array<float, 3>> deviation;
  std::optional<double> crop;  ///< the central fraction to keep
  std::optional<Box> box;      ///< the part to take in place of the central one, for augmentation
  bool mirrored = false;
  std::optional<int64_t> size;  ///< the height and width, where the input leaves them open
};

constexpr double kLeastImageDeviation = 1e-6;
constexpr double kLeastImageCrop = 0.01;
constexpr int64_t kLargestImageSize = 16384;

/// An image as a batch of one, in the type and axis order that the input declares: channels first
/// or last, with or without a batch axis. A height or width that nothing gives is the image's own,
/// and an integer input gets values from 0 to 255.
Tensor image_input(const Tensor& image, const Signature& input, const ImageOptions& options = {});

}  // namespace netlap
