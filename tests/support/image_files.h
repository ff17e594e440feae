#pragma once

#include <string>

#include "runtime/tensor/tensor.h"

namespace netlap::test {

/// An RGB image with slow waves of colour, sharp edges and some grain.
Tensor photo(int64_t height, int64_t width, uint64_t seed = 0);

struct JpegForm {
  /// Luma samples for each one of chroma.
  int across = 2;
  int down = 2;
  int channels = 3;  ///< 1 for grey, 4 for CMYK
  bool progressive = false;
  int restart_rows = 0;
  int orientation = 0;  ///< EXIF's, unless 0
};

std::string jpeg_of(const Tensor& image, const JpegForm& form = {});
std::string png_of(const Tensor& image);

}  // namespace netlap::test
