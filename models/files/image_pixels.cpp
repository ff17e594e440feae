#include "models/files/image_pixels.h"

#include <cstring>

#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The orientation tag in EXIF data, from 1 to 8. Data that has none or is damaged gives 1.
int orientation_in(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    const uint32_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) {
      return static_cast<int>(value);
    }
  }
  return 1;
}

Box flipped(Box box, const Orientation& how, ImageSize size) {
  if (how.flip_x) box.left = static_cast<double>(size.width) - box.left - box.width;
  if (how.flip_y) box.top = static_cast<double>(size.height) - box.top - box.height;
  return box;
}

Box transposed_if(bool transposed, const Box& box) {
  return transposed ? Box{box.top, box.left, box.height, box.width} : box;
}

}  // namespace

void expect_bearable(ImageSize size) {
  constexpr int64_t kMostPixels = 250'000'000;
  if (size.height * size.width <= kMostPixels) return;
  fail("it is {} by {} pixels, and the limit is {} in all", size.width, size.height, kMostPixels);
}

ImageSize size_of_image(const Tensor& image) { return {image.shape()[0], image.shape()[1]}; }

uint8_t* image_row(const Tensor& image, int64_t y) {
  return reinterpret_cast<uint8_t*>(image.data()) + y * image.shape()[1] * 3;
}

Orientation Orientation::from_exif(std::string_view tiff) {
  const int tag = orientation_in(tiff);
  return {.flip_x = tag == 2 || tag == 3 || tag >= 7,
          .flip_y = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .transposed = tag >= 5};
}

ImageSize Orientation::turned(ImageSize size) const {
  return transposed ? ImageSize{size.width, size.height} : size;
}

Box Orientation::to_stored(const Box& upright, ImageSize stored) const {
  return flipped(transposed_if(transposed, upright), *this, stored);
}

Cutout Orientation::to_upright(const Cutout& stored) const {
  if (is_upright()) return stored;
  const ImageSize from = size_of_image(stored.pixels);
  const ImageSize to = turned(from);
  const Tensor result({DType::U8, {to.height, to.width, 3}});
  const int64_t step = transposed ? 3 * to.width : 3;
  for (int64_t y = 0; y < from.height; ++y) {
    const uint8_t* source = image_row(stored.pixels, flip_y ? from.height - 1 - y : y);
    uint8_t* line = transposed ? image_row(result, 0) + 3 * y : image_row(result, y);
    for (int64_t x = 0; x < from.width; ++x) {
      std::memcpy(line + x * step, source + 3 * (flip_x ? from.width - 1 - x : x), 3);
    }
  }
  return {result, transposed_if(transposed, flipped(stored.box, *this, from))};
}

}  // namespace netlap
