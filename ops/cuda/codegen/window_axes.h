#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"

namespace netlap::cuda {

/// Output `o` reads input `o * stride + tap * dilation - pad`.
struct WindowAxis {
  int64_t inputs, outputs, taps, stride, dilation, pad;

  int64_t reach() const { return (taps - 1) * dilation; }
};

/// The spatial axes of an ungrouped convolution on dense channels-last tensors, outermost first. A
/// data gradient with unit strides counts as one, with its taps in reverse order. Empty for any
/// other problem.
std::vector<WindowAxis> window_axes(const ConvProblem& conv);

/// The matrix product for the first tap of such a convolution: a has a row for each output.
GemmProblem implicit_gemm_of(const ConvProblem& conv);

/// A `SlidingWindow` of sliding_window.cuh.
std::string window_text(std::span<const WindowAxis> axes);

}  // namespace netlap::cuda
