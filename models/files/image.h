#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/tensor/tensor.h"

namespace netlap {

// An image is a u8[height,width,3] tensor of RGB values. All here may be called from any thread.

/// By its extension, in any case: .jpg, .jpeg or .png.
bool is_image_file(const std::filesystem::path& path);

/// JPEG or PNG, told apart by content. Grey, palette, 16-bit and CMYK pixels become RGB, alpha is
/// dropped, and EXIF rotation is applied. `name` is for messages.
Tensor decode_image(std::string_view bytes, const std::string& name);
Tensor read_image(const std::filesystem::path& path);

/// A part of an image, in pixels.
struct Box {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

/// What a network expects of an image. The defaults are ImageNet's.
struct ImageFormat {
  int64_t channels = 3;  ///< or 1, for grey
  int64_t height = 224;
  int64_t width = 224;
  /// Applied to values in [0, 1]. Grey uses the first of each.
  std::array<float, 3> mean = {0.485F, 0.456F, 0.406F};
  std::array<float, 3> deviation = {0.229F, 0.224F, 0.225F};
};

/// The largest box of the format's proportions, shrunk to `fraction` about the image's centre.
Box central_box(const Tensor& image, const ImageFormat& format, double fraction = 0.875);

/// Resamples the box with an antialiased bilinear filter, as Pillow and torchvision do, and
/// normalises it. Returns f32[channels,height,width].
Tensor sample_image(const Tensor& image, const Box& box, const ImageFormat& format,
                    bool mirrored = false);

}  // namespace netlap
