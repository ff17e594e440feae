#pragma once

#include <functional>
#include <optional>

#include "models/files/image.h"
#include "ops/launch/side_queue.h"

namespace netlap {

// Decoding only the part of an image that `sample_image` will read.

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;
};

Box central_box(ImageSize image, const ImageFormat& format, double fraction);

/// The pixels that resampling the box to the size `result` reads, and a border for the decoder's
/// interpolation of colours.
PixelRegion region_for(const Box& box, ImageSize image, ImageSize result);
/// The box, measured from the region's corner.
Box within(const PixelRegion& region, const Box& box);

/// A part of an upright image, and a box within that part.
struct Cutout {
  Tensor pixels;
  Box box;
};

struct CutoutRequest {
  /// Picks the box, given the size of the upright image. Without it, all of the image is wanted.
  std::function<Box(ImageSize)> choose;
  ImageSize result;  ///< what the box will be resampled to
  /// A JPEG file may be decoded at 1/2, 1/4 or 1/8 of its size, if the box then still has twice the
  /// result's height and width.
  bool may_shrink = false;
  /// The file has been decoded before, so what follows the box need not be checked for damage.
  bool known_intact = false;
  /// Memory that the pixels may be put in, if they fit.
  Tensor room;
};

/// Throws what `decode_image` would.
Cutout decode_cutout(std::string_view bytes, const std::string& name, const CutoutRequest& request);

/// Nothing unless the file is a JPEG image that any decoder reads alike: baseline, in one scan of
/// YCbCr, upright, and with no marker out of place.
std::optional<ImageSize> plain_jpeg_size(std::string_view bytes);

}  // namespace netlap
