#pragma once

#include <optional>

#include "ops/cuda/codegen/window_axes.h"

namespace netlap::cuda {

/// A convolution, the data gradient of one with unit strides, or a matrix product, for a kernel
/// that walks the window itself. A row of a is an input pixel, and a row of c an output position.
/// Both may be slices of tensors with more channels.
struct WindowedProduct {
  GemmProblem gemm;                ///< for one tap
  std::vector<WindowAxis> window;  ///< empty if each output reads just its own pixel
  int64_t groups = 1;
  int64_t taps = 1;
  int64_t tap_stride = 0;  ///< in b
  bool reverses_taps = false;

  static std::optional<WindowedProduct> of(const Call& call);

  int64_t channels() const { return gemm.a.columns; }
  int64_t group_channels() const { return channels() / groups; }
  int64_t group_columns() const { return gemm.c.columns / groups; }
};

}  // namespace netlap::cuda
