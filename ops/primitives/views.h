#pragma once

#include "ops/primitives/op.h"

namespace netlap {

/// Axis i of the result is axis `order[i]` of the input.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  Axes order;

  TensorType infer(Types inputs) const;
  std::string attributes() const { return to_string(order); }
  std::optional<View> view(const View& source) const { return source.transposed(order); }
};

/// The same elements in row-major order. The one view that can force a copy.
struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Shape shape;

  TensorType infer(Types inputs) const;
  std::string attributes() const { return to_string(shape); }
  std::optional<View> view(const View& source) const { return source.reshaped(shape); }
};

/// `result[i] = input[starts + i * steps]` on every axis. A step may be negative.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  Shape starts;
  Shape steps;
  Shape shape;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  std::optional<View> view(const View& source) const { return source.sliced(starts, steps, shape); }
  /// One slice that does what `first` and then this one do.
  Slice after(const Slice& first) const;
};

/// Repeats axes of size 1. The rank stays.
struct Broadcast {
  static constexpr std::string_view kName = "Broadcast";
  Shape shape;

  TensorType infer(Types inputs) const;
  std::string attributes() const { return to_string(shape); }
  std::optional<View> view(const View& source) const { return source.broadcast(shape); }
};

}  // namespace netlap
