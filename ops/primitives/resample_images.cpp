#include "ops/primitives/resample_images.h"

#include "runtime/base/text.h"

namespace netlap {

std::string ResampleImages::attributes() const {
  return fmt::format("{}{} mean=[{}] deviation=[{}]", to_string(type()),
                     channels_last ? " channels last" : "", join(mean, ","), join(deviation, ","));
}

TensorType ResampleImages::type() const {
  return {dtype, channels_last ? Shape{height, width, channels} : Shape{channels, height, width}};
}

}  // namespace netlap
