#pragma once

#include "models/onnx/site.h"
#include "ops/primitives/window.h"

namespace netlap::onnx {

/// The attributes strides, dilations and pads, for a kernel of these sizes. All are in range.
Window stated_window(const Site& op, const Shape& kernel);

/// The same with auto_pad applied, for an input [N, C, spatial...].
Window sliding_window(const Site& op, const Shape& input, const Shape& kernel);

/// How many positions the kernel spans on one spatial axis.
inline int64_t reach(const Window& window, const Shape& kernel, size_t axis) {
  return (kernel[axis] - 1) * window.dilations[axis] + 1;
}

/// The convolution of `x` and `weight` under a Conv node's attributes.
Op convolution_of(const Builder& b, const Site& op, Value x, Value weight);
/// Its result.
Value convolve(Builder& b, const Site& op, Value x, Value weight);

/// Throws if a pool would spend nearly all its time on padding.
void expect_useful_window(const Shape& kernel, const Shape& plane);

}  // namespace netlap::onnx
