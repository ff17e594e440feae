#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/pointwise.h"

namespace netlap {

/// What a convolution or matrix product does to its result before storing it:
/// `activation(product + bias + residual)`. Its operands follow the product's two, in that order.
struct Epilogue {
  bool bias = false;      ///< one value an output channel, or a column
  bool residual = false;  ///< of the result's shape
  std::optional<Fn> activation;

  size_t input_count() const { return residual_input() + (residual ? 1 : 0); }
  static constexpr size_t bias_input() { return 2; }
  size_t residual_input() const { return bias ? 3 : 2; }
  bool empty() const { return !bias && !residual && !activation; }

  /// Checks the operands against the product's type.
  void check(Types inputs, const TensorType& result, int64_t channel_axis) const;
  /// Appends the copies that the operands need beside a result in `order`.
  void add_copies(std::span<const View> inputs, const Axes& order, Layouts& layouts) const;
};

/// " +bias +residual +relu".
std::string to_string(const Epilogue& epilogue);

}  // namespace netlap
