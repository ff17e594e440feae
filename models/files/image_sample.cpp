#include <algorithm>
#include <cmath>

#include "models/files/image.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The source pixels behind one resampled pixel, along one axis.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

/// A triangle filter, widened when shrinking so that every source pixel counts.
std::vector<Taps> filter_for(double start, double length, int64_t source_size, int64_t size) {
  const double scale = length / static_cast<double>(size);
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> filter(size);
  for (int64_t i = 0; i < size; ++i) {
    const double centre = std::clamp(start + (static_cast<double>(i) + 0.5) * scale, 0.0,
                                     static_cast<double>(source_size));
    Taps& taps = filter[i];
    taps.first = std::max<int64_t>(std::llround(centre - reach), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + reach), source_size);
    float sum = 0;
    for (int64_t at = taps.first; at < end; ++at) {
      const double distance = std::abs(static_cast<double>(at) + 0.5 - centre) / reach;
      sum += taps.weights.emplace_back(std::max(1 - distance, 0.0));
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return filter;
}

}  // namespace

Box central_box(const Tensor& image, const ImageFormat& format, double fraction) {
  const auto height = static_cast<double>(image.shape()[0]);
  const auto width = static_cast<double>(image.shape()[1]);
  const double aspect = static_cast<double>(format.width) / static_cast<double>(format.height);
  const double kept = fraction * std::min(height, width / aspect);
  return {(width - kept * aspect) / 2, (height - kept) / 2, kept * aspect, kept};
}

Tensor sample_image(const Tensor& image, const Box& box, const ImageFormat& format, bool mirrored) {
  if (format.channels != 1 && format.channels != 3) {
    fail("an image has 1 or 3 channels, but {} are expected", format.channels);
  }
  Tensor result({DType::F32, {format.channels, format.height, format.width}});
  const int64_t row_length = 3 * image.shape()[1];
  const auto rows = filter_for(box.top, box.height, image.shape()[0], format.height);
  const auto columns = filter_for(box.left, box.width, image.shape()[1], format.width);
  const uint8_t* pixels = image.values<uint8_t>().data();
  float* out = result.values<float>().data();
  std::vector<float> line(row_length);
  for (int64_t y = 0; y < format.height; ++y) {
    std::ranges::fill(line, 0.0F);
    const uint8_t* source = pixels + rows[y].first * row_length;
    for (const float weight : rows[y].weights) {
      for (int64_t i = 0; i < row_length; ++i) line[i] += weight * static_cast<float>(source[i]);
      source += row_length;
    }
    for (int64_t x = 0; x < format.width; ++x) {
      const Taps& taps = columns[mirrored ? format.width - 1 - x : x];
      std::array<float, 3> rgb{};
      for (size_t i = 0; i < taps.weights.size(); ++i) {
        for (size_t c = 0; c < 3; ++c) rgb[c] += taps.weights[i] * line[3 * (taps.first + i) + c];
      }
      if (format.channels == 1) rgb[0] = 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
      for (int64_t c = 0; c < format.channels; ++c) {
        out[(c * format.height + y) * format.width + x] =
            (rgb[c] / 255 - format.mean[c]) / format.deviation[c];
      }
    }
  }
  return result;
}

}  // namespace netlap
