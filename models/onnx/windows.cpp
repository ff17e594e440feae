#include "models/onnx/windows.h"

#include <algorithm>

#include "models/onnx/limits.h"
#include "models/onnx/shapes.h"
#include "ops/primitives/conv.h"

namespace netlap::onnx {

Window stated_window(const Site& op, const Shape& kernel) {
  const int64_t rank = std::ssize(kernel);
  if (rank == 0) fail("the kernel has no spatial axes");
  for (const int64_t size : kernel) bounded(size, 1, INT32_MAX, "a kernel size");
  const auto list = [&](std::string_view name, int64_t count, int64_t least) {
    const Shape values = op.integers(name, Shape());
    for (const int64_t value : values) bounded(value, least, INT32_MAX, name);
    return values.empty() ? Shape(count, least) : sized(values, count, name);
  };
  const Shape pads = list("pads", 2 * rank, 0);
  return {list("strides", rank, 1), list("dilations", rank, 1), part(pads, 0, rank),
          part(pads, rank)};
}

Window sliding_window(const Site& op, const Shape& input, const Shape& kernel) {
  if (input.size() != kernel.size() + 2) {
    fail("the kernel {} needs an input with {} axes, but its shape is {}", to_string(kernel),
         kernel.size() + 2, to_string(input));
  }
  Window window = stated_window(op, kernel);
  const std::string_view mode =
      op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  if (mode == "VALID") window.pad_before = window.pad_after = Shape(kernel.size());
  if (!mode.starts_with("SAME")) return window;
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t last = (ceil_div(input[i + 2], window.strides[i]) - 1) * window.strides[i];
    const int64_t total = std::max<int64_t>(last + reach(window, kernel, i) - input[i + 2], 0);
    window.pad_before[i] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pad_after[i] = total - window.pad_before[i];
  }
  return window;
}

void expect_useful_window(const Shape& kernel, const Shape& plane) {
  const int64_t most = std::clamp<int64_t>(8 * element_count(plane), kMostIdleTaps, INT32_MAX);
  if (element_count(kernel) <= most) return;
  fail("a window over {} may have {} taps, but this one is {}", to_string(plane), most,
       to_string(kernel));
}

Op convolution_of(const Builder& b, const Site& op, Value x, Value weight) {
  const Shape kernel = spatial(b.shape(weight));
  if (const Shape stated = op.integers("kernel_shape", kernel); stated != kernel) {
    fail("kernel_shape is {}, but the weight is {}", to_string(stated), to_string(b.type(weight)));
  }
  return Conv{sliding_window(op, b.shape(x), kernel), op.integer("group", 1)};
}

Value convolve(Builder& b, const Site& op, Value x, Value weight) {
  return b.emit(convolution_of(b, op, x, weight), {x, weight});
}

}  // namespace netlap::onnx
