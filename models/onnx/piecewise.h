#pragma once

#include "models/onnx/site.h"

// Piecewise functions that several operators share. Each has PyTorch's gradient where its pieces
// meet, which a plain `max` or `min` would not give: they pass half the gradient at a tie.
namespace netlap::onnx {

/// The gradient of a clamp for an input that lies exactly on the bound.
enum class AtBound : uint8_t {
  Passes,  ///< as in `torch.clamp`
  Stops,   ///< as in ReLU6 and the hard sigmoid; the bound must be a constant
};

/// `max(x, bound)` and `min(x, bound)`.
Value at_least(Builder& b, const Site& op, Value x, Value bound, AtBound at_bound);
Value at_most(Builder& b, const Site& op, Value x, Value bound, AtBound at_bound);
/// Both.
Value clamp(Builder& b, const Site& op, Value x, double low, double high, AtBound at_bound);

/// `x` where it is positive, else `below`.
Value unless_positive(Builder& b, Value x, Term below);
/// `x` where it is positive, else `alpha * (exp(x / width) - 1)`.
Value exponential_linear(Builder& b, Value x, double alpha, double width = 1);
/// `log(1 + exp(x))`.
Value softplus_of(Builder& b, Value x);

}  // namespace netlap::onnx
