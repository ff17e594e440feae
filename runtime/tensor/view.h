#pragma once

#include <optional>
#include <string>

#include "runtime/tensor/shape.h"

namespace netlap {

/// Every buffer starts on a multiple of this many bytes.
constexpr int64_t kBufferAlignment = 256;

/// Where a tensor's elements lie in a buffer. Strides and offset count elements; a stride may be
/// zero (broadcast) or negative. Axes of size 1 always have stride 0, so equal layouts compare
/// equal.
struct View {
  DType dtype = DType::F32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  /// Gap-free, with the axes in `order` from outermost to innermost.
  static View dense(const TensorType& type, const Axes& order);
  static View row_major(const TensorType& type);

  TensorType type() const { return {dtype, shape}; }
  int64_t rank() const { return std::ssize(shape); }
  int64_t count() const { return element_count(shape); }

  /// The bytes that reading it touches: broadcast axes count once.
  int64_t distinct_bytes() const;
  /// The lowest element offset in use, and one past the highest.
  int64_t first() const;
  int64_t end() const;
  /// The largest power of two, up to kBufferAlignment, that divides the address of element zero.
  int64_t alignment() const;
  /// The offset of `index` from element zero.
  int64_t distance(const Shape& index) const;

  /// The axes from largest stride to smallest. Axes with stride 0 keep their places.
  Axes order() const;
  bool is_dense(const Axes& order) const;
  bool is_dense() const { return is_dense(order()); }

  View transposed(const Axes& order) const;
  View sliced(const Shape& starts, const Shape& steps, const Shape& sizes) const;
  /// Repeats axes of size 1. The rank stays.
  View broadcast(const Shape& to) const;
  /// Nothing if strides cannot express the result.
  std::optional<View> reshaped(const Shape& to) const;

  bool operator==(const View&) const = default;
};

/// N, spatial axes, C.
Axes channels_last(int64_t rank);

/// "row-major", "channels-last", "order [1,0]" or "strides [0,1]".
std::string layout_name(const View& view);

/// "f16[8,64,56,56] channels-last"; row-major is left unsaid.
std::string to_string(const View& view);

}  // namespace netlap
