#pragma once

#include "models/files/image_cutout.h"

namespace netlap {

// What the JPEG and PNG decoders share.

/// Throws an InputError if the image is too large to be a real one.
void expect_bearable(ImageSize size);
ImageSize size_of_image(const Tensor& image);
uint8_t* image_row(const Tensor& image, int64_t y);

/// How stored pixels are turned upright: mirrored along each axis, and then transposed.
struct Orientation {
  bool flip_x = false;
  bool flip_y = false;
  bool transposed = false;

  /// From the tag in EXIF data. Data that has none or is damaged means upright.
  static Orientation from_exif(std::string_view tiff);

  bool is_upright() const { return !flip_x && !flip_y && !transposed; }
  /// In either direction.
  ImageSize turned(ImageSize size) const;
  Box to_stored(const Box& upright, ImageSize stored) const;
  Cutout to_upright(const Cutout& stored) const;
};

Cutout decode_jpeg(std::string_view bytes, const CutoutRequest& request);

}  // namespace netlap
