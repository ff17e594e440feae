#include "models/data/image_files.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/file.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

/// The distribution of torchvision's RandomResizedCrop. Draws from numbers 1 and up of the stream.
std::optional<Box> random_box(ImageSize image, int64_t stream) {
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  int64_t drawn = 0;
  const auto draw = [&](double low, double high) {
    return low + (high - low) * scalar::uniform(stream, ++drawn);
  };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * draw(0.08, 1);
    const double aspect = std::pow(4.0 / 3, draw(-1, 1));
    Box box{.width = std::sqrt(area * aspect), .height = std::sqrt(area / aspect)};
    if (box.width > width || box.height > height) continue;
    box.left = draw(0, width - box.width);
    box.top = draw(0, height - box.height);
    return box;
  }
  return std::nullopt;
}

bool is_mirrored(std::optional<uint64_t> variation) {
  return variation && scalar::uniform(static_cast<int64_t>(*variation), 0) < 0.5;
}

}  // namespace

ImageFiles::ImageFiles(Signature input, const ImageOptions& options)
    : input_(std::move(input)), options_(options), layout_(image_layout(input_, options, {})) {
  const ImageFormat& format = layout_.format;
  resampling_ = {input_.dtype,          format.channels, format.height,   format.width,
                 layout_.channels_last, format.mean,     format.deviation};
}

void ImageFiles::add(const std::filesystem::path& file, int64_t label) {
  File& added = files_.emplace_back();
  added.path = file.string();
  added.label = label;
}

BatchTypes ImageFiles::sample_types(int /*bucket*/) const {
  BatchTypes types = batch_types(labels(0));
  types[input_.name] = resampling_.type();
  return types;
}

NamedTensors ImageFiles::sample(int64_t index, std::optional<uint64_t> variation) const {
  NamedTensors tensors = labels(index);
  tensors[input_.name] = resampled(cutout(index, variation), variation);
  return tensors;
}

NamedTensors ImageFiles::labels(int64_t index) const {
  if (files_[0].label == kIgnoredClass) return {};
  return {{kTarget, Tensor::of<int64_t>({}, {files_[index].label})}};
}

Cutout ImageFiles::cutout(int64_t index, std::optional<uint64_t> variation,
                          const Tensor& room) const {
  const File& file = files_[index];
  const std::string bytes = read_file(file.path);
  try {
    // Without augmentation, a sample must be what inference makes of the file.
    const Cutout part =
        decode_cutout(bytes, file.path,
                      {.choose = [&](ImageSize size) { return box_in(size, variation); },
                       .result = result_size(),
                       .may_shrink = variation.has_value(),
                       .known_intact = file.intact_length == bytes.size(),
                       .room = room});
    file.intact_length = bytes.size();
    return part;
  } catch (const InputError&) {
    file.may_be_plain = false;  // a device might not notice the damage
    throw;
  }
}

Tensor ImageFiles::resampled(const Cutout& cutout, std::optional<uint64_t> variation) const {
  ImageOptions options = options_;
  options.box = cutout.box;
  options.mirrored = is_mirrored(variation);
  return image_input(cutout.pixels, input_, options);
}

ImageCut ImageFiles::cut_of(const void* pixels, ImageSize size, const Box& box,
                            std::optional<uint64_t> variation) {
  return {.pixels = pixels,
          .pitch = static_cast<int>(3 * size.width),
          .width = static_cast<int>(size.width),
          .height = static_cast<int>(size.height),
          .left = static_cast<float>(box.left),
          .top = static_cast<float>(box.top),
          .box_width = static_cast<float>(box.width),
          .box_height = static_cast<float>(box.height),
          .mirrored = is_mirrored(variation)};
}

std::optional<ImageFiles::Encoded> ImageFiles::encoded(int64_t index,
                                                       std::optional<uint64_t> variation,
                                                       bool whole) const {
  const File& file = files_[index];
  if (!file.may_be_plain) return std::nullopt;
  std::string bytes;
  try {
    bytes = read_file(file.path);
  } catch (const InputError&) {
    return std::nullopt;  // `cutout` reports it.
  }
  const std::optional<ImageSize> size = plain_jpeg_size(bytes);
  if (!size) {
    file.may_be_plain = false;
    return std::nullopt;
  }
  const Box box = box_in(*size, variation);
  const PixelRegion region =
      whole ? PixelRegion{0, 0, size->width, size->height} : region_for(box, *size, result_size());
  return Encoded{std::move(bytes), region, within(region, box)};
}

Box ImageFiles::box_in(ImageSize image, std::optional<uint64_t> variation) const {
  const Box central = central_box(image, layout_.format, layout_.crop);
  return variation ? random_box(image, static_cast<int64_t>(*variation)).value_or(central)
                   : central;
}

}  // namespace netlap
