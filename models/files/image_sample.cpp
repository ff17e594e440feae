#include <algorithm>
#include <cmath>
#include <cstring>

#include "models/files/image_pixels.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Red, green, blue, and a lane that is ignored.
using Pixel [[gnu::vector_size(16)]] = float;

/// Along one axis: a triangle filter, widened when shrinking so that every source pixel counts.
class Filter {
 public:
  /// The source pixels behind one resampled pixel.
  struct Taps {
    int64_t first = 0;
    std::span<const float> weights;
  };

  Filter(double start, double length, int64_t source_size, int64_t size) {
    const double scale = length / static_cast<double>(size);
    const double reach = std::max(scale, 1.0);
    const int64_t most_taps = std::min<int64_t>(std::llround(2 * reach) + 2, source_size);
    weights_.resize(size * most_taps);
    taps_.reserve(size);
    for (int64_t i = 0; i < size; ++i) {
      const double centre = std::clamp(start + (static_cast<double>(i) + 0.5) * scale, 0.0,
                                       static_cast<double>(source_size));
      const int64_t first = std::max<int64_t>(std::llround(centre - reach), 0);
      const int64_t end = std::min<int64_t>(std::llround(centre + reach), source_size);
      const std::span<float> weights = std::span(weights_).subspan(i * most_taps, end - first);
      float sum = 0;
      for (int64_t at = first; at < end; ++at) {
        const double distance = std::abs(static_cast<double>(at) + 0.5 - centre) / reach;
        sum += weights[at - first] = static_cast<float>(std::max(1 - distance, 0.0));
      }
      for (float& weight : weights) weight /= sum;
      taps_.push_back({first, weights});
    }
  }
  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;
  ~Filter() = default;

  const Taps& operator[](int64_t index) const { return taps_[index]; }
  int64_t begin() const { return taps_.front().first; }
  int64_t end() const { return taps_.back().first + std::ssize(taps_.back().weights); }

 private:
  std::vector<float> weights_;
  std::vector<Taps> taps_;
};

/// The weighted sum of rows that lie `pitch` bytes apart.
void blend_rows(const uint8_t* source, int64_t pitch, std::span<const float> weights,
                std::span<float> line) {
  std::ranges::fill(line, 0.0F);
  float* __restrict sums = line.data();
  for (const float weight : weights) {
    for (size_t i = 0; i < line.size(); ++i) sums[i] += weight * static_cast<float>(source[i]);
    source += pitch;
  }
}

Pixel blend_pixels(const float* first, std::span<const float> weights) {
  Pixel sum{};
  for (const float weight : weights) {
    Pixel pixel;
    std::memcpy(&pixel, first, sizeof pixel);
    sum += weight * pixel;
    first += 3;
  }
  return sum;
}

/// The first pixel and the count, along one axis.
std::pair<int64_t, int64_t> span_for(double start, double length, int64_t source_size,
                                     int64_t size) {
  // Colours are stored for blocks of up to 4 pixels, and interpolated between neighbouring blocks.
  constexpr double kColourBorder = 4;
  const double border = std::max(length / static_cast<double>(size), 1.0) + kColourBorder;
  const int64_t first = std::clamp<int64_t>(std::llround(start - border), 0, source_size - 1);
  return {
      first,
      std::clamp<int64_t>(std::llround(start + length + border), first + 1, source_size) - first};
}

}  // namespace

Box central_box(ImageSize image, const ImageFormat& format, double fraction) {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  const double aspect = static_cast<double>(format.width) / static_cast<double>(format.height);
  const double kept = fraction * std::min(height, width / aspect);
  return {(width - kept * aspect) / 2, (height - kept) / 2, kept * aspect, kept};
}

Box central_box(const Tensor& image, const ImageFormat& format, double fraction) {
  return central_box(size_of_image(image), format, fraction);
}

PixelRegion region_for(const Box& box, ImageSize image, ImageSize result) {
  const auto [left, width] = span_for(box.left, box.width, image.width, result.width);
  const auto [top, height] = span_for(box.top, box.height, image.height, result.height);
  return {left, top, width, height};
}

Box within(const PixelRegion& region, const Box& box) {
  return {box.left - static_cast<double>(region.left), box.top - static_cast<double>(region.top),
          box.width, box.height};
}

Tensor sample_image(const Tensor& image, const Box& box, const ImageFormat& format, bool mirrored) {
  if (format.channels != 1 && format.channels != 3) {
    fail("an image has 1 or 3 channels, but {} are expected", format.channels);
  }
  Tensor result({DType::F32, {format.channels, format.height, format.width}});
  if (result.count() == 0) return result;
  const Filter rows(box.top, box.height, image.shape()[0], format.height);
  const Filter columns(box.left, box.width, image.shape()[1], format.width);
  const Pixel mean{format.mean[0], format.mean[1], format.mean[2], 0};
  const Pixel deviation{format.deviation[0], format.deviation[1], format.deviation[2], 1};
  const int64_t plane = format.height * format.width;
  const int64_t length = 3 * (columns.end() - columns.begin());
  std::vector<float> line(length + 1);  // and the last pixel's ignored lane
  float* out = result.values<float>().data();
  for (int64_t y = 0; y < format.height; ++y) {
    blend_rows(image_row(image, rows[y].first) + 3 * columns.begin(), 3 * image.shape()[1],
               rows[y].weights, std::span(line).first(length));
    for (int64_t x = 0; x < format.width; ++x, ++out) {
      const Filter::Taps& taps = columns[mirrored ? format.width - 1 - x : x];
      Pixel rgb = blend_pixels(&line[3 * (taps.first - columns.begin())], taps.weights);
      if (format.channels == 1) rgb[0] = 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
      rgb = (rgb / 255 - mean) / deviation;
      out[0] = rgb[0];
      if (format.channels == 1) continue;
      out[plane] = rgb[1];
      out[2 * plane] = rgb[2];
    }
  }
  return result;
}

}  // namespace netlap
