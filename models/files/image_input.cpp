#include "models/files/image_input.h"

#include <cmath>

#include "models/files/image_layout.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

bool could_be_channels(const Dimension& axis) { return axis.size == 1 || axis.size == 3; }

ImageFormat format_for(int64_t channels, DType dtype, const ImageOptions& options) {
  ImageFormat format{channels};
  if (channels == 1 || !is_float(dtype)) {
    format.mean.fill(0);
    format.deviation.fill(is_float(dtype) ? 1 : 1 / 255.0F);
  }
  format.mean = options.mean.value_or(format.mean);
  format.deviation = options.deviation.value_or(format.deviation);
  return format;
}

Tensor with_channels_last(const Tensor& planes) {
  const int64_t channels = planes.shape()[0];
  const int64_t pixels = planes.count() / channels;
  Tensor result({DType::F32, permuted(planes.shape(), {1, 2, 0})});
  const std::span<float> from = planes.values<float>();
  const std::span<float> to = result.values<float>();
  for (int64_t i = 0; i < std::ssize(to); ++i) to[i] = from[i % channels * pixels + i / channels];
  return result;
}

}  // namespace

ImageLayout image_layout(const Signature& input, const ImageOptions& options, ImageSize image) {
  const std::vector<Dimension> declared = input.shape.value_or(std::vector<Dimension>(4));
  const auto refuse = [&] {
    fail("input \"{}\" is {}, which is not the shape of an image with 1 or 3 channels", input.name,
         to_string(input));
  };
  if (declared.size() != 3 && declared.size() != 4) refuse();
  const std::span<const Dimension> axes = std::span(declared).last(3);
  const bool last = !could_be_channels(axes[0]) && could_be_channels(axes[2]);
  if (!last && axes[0].size && !could_be_channels(axes[0])) refuse();
  const auto size_of_axis = [&](size_t axis) {
    return axes[axis].size ? axes[axis].size : options.size;
  };
  const std::optional<int64_t> height = size_of_axis(last ? 0 : 1);
  const std::optional<int64_t> width = size_of_axis(last ? 1 : 2);
  if (height == 0 || width == 0) refuse();

  ImageFormat format = format_for(axes[last ? 2 : 0].size.value_or(3), input.dtype, options);
  format.height = height.value_or(image.height);
  format.width = width.value_or(image.width);
  const bool like_imagenet = format.channels == 3 && height && width;
  return {format, last, options.crop.value_or(like_imagenet ? 0.875 : 1)};
}

Tensor image_input(const Tensor& image, const Signature& input, const ImageOptions& options) {
  const ImageLayout layout = image_layout(input, options, {image.shape()[0], image.shape()[1]});
  const Box box = options.box.value_or(central_box(image, layout.format, layout.crop));
  Tensor value = sample_image(image, box, layout.format, options.mirrored);
  if (layout.channels_last) value = with_channels_last(value);
  if (!is_float(input.dtype)) {
    for (float& level : value.values<float>()) level = std::round(level);
  }
  Shape shape = value.shape();
  if (!input.shape || input.shape->size() == 4) shape.insert(shape.begin(), 1);
  return value.reshaped(shape).cast(input.dtype);
}

}  // namespace netlap
