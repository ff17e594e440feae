#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/pointwise.h"

namespace netlap {

/// What a convolution or matrix product does to its result before storing it:
/// `activation(product * scale + bias + residual)`. Its operands follow the product's two, in the
/// order bias, residual, scale.
struct Epilogue {
  bool bias = false;      ///< one value an output channel, or a column
  bool residual = false;  ///< of the result's shape
  std::optional<Fn> activation;
  /// For 8-bit operands only. If set, there is a scale, and this is the result's type: a float, or
  /// 8 bits, to which it is rounded with saturation. The scale and the bias are then FP32, with one
  /// value an output channel, and only a result of 16 bits or more can have a residual.
  std::optional<DType> scaled_to;

  size_t input_count() const { return scale_input() + (scaled_to ? 1 : 0); }
  static constexpr size_t bias_input() { return 2; }
  size_t residual_input() const { return bias ? 3 : 2; }
  size_t scale_input() const { return residual_input() + (residual ? 1 : 0); }
  bool empty() const { return !bias && !residual && !activation && !scaled_to; }

  /// Checks the operands against the product's type.
  void check(Types inputs, const TensorType& result, int64_t channel_axis) const;
  /// Appends the copies that the operands need beside a result in `order`.
  void add_copies(std::span<const View> inputs, const Axes& order, Layouts& layouts) const;
};

/// " +bias +residual +relu", or " *scale +bias to i8".
std::string to_string(const Epilogue& epilogue);

}  // namespace netlap
