#pragma once

#include <string>

#include "runtime/tensor/shape.h"

namespace netlap {

/// How a kernel slides over the spatial axes of an [N, C, spatial...] tensor. Output position o
/// and tap t read input position `o * stride + t * dilation - pad_before`.
struct Window {
  Shape strides;
  Shape dilations;
  Shape pad_before;
  Shape pad_after;

  /// Unit strides and dilations, and `pad` on every side.
  static Window plain(int64_t spatial_rank, int64_t pad = 0);

  int64_t rank() const { return std::ssize(strides); }
  bool is_padded() const;

  /// [N, C, output positions...] for an input shape and the kernel's spatial sizes.
  Shape output_shape(const Shape& input, const Shape& kernel) const;

  bool operator==(const Window&) const = default;
};

/// Only what differs from `Window::plain`: " strides=[2,2] pads=[1,1]".
std::string to_string(const Window& window);

/// `shape` without its first two axes.
Shape spatial(const Shape& shape);

}  // namespace netlap
