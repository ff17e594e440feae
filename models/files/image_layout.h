#pragma once

#include "models/files/image_cutout.h"
#include "models/files/image_input.h"

namespace netlap {

/// What `image_input` makes of an image for one input.
struct ImageLayout {
  ImageFormat format;
  bool channels_last = false;
  double crop = 1;  ///< the central fraction that is kept
};

/// `image` serves where the input leaves its height or width open.
ImageLayout image_layout(const Signature& input, const ImageOptions& options, ImageSize image);

}  // namespace netlap
