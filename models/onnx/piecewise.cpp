#include "models/onnx/piecewise.h"

#include <cmath>

namespace netlap::onnx {
namespace {

/// `fn` is Max or Min. Only training needs more than that plain function.
Value bounded_by(Builder& b, const Site& op, Fn fn, Value x, Value bound, AtBound at_bound) {
  // A bound beyond FP16's range stands for "no bound", and selecting it with a `where` would make
  // the precision policy take the result for a mask.
  constexpr double kLargestFp16 = 65504;
  if (!op.options().training || std::abs(b.scalar_value(bound).value_or(0)) > kLargestFp16) {
    return b.apply(fn, {x, bound});
  }
  if (at_bound == AtBound::Stops) return b.apply(fn, {bound, x});  // see `add_gradients`
  return b.where(fn == Fn::Max ? b.less(x, bound) : b.less(bound, x), bound, x);
}

}  // namespace

Value at_least(Builder& b, const Site& op, Value x, Value bound, AtBound at_bound) {
  return bounded_by(b, op, Fn::Max, x, bound, at_bound);
}

Value at_most(Builder& b, const Site& op, Value x, Value bound, AtBound at_bound) {
  return bounded_by(b, op, Fn::Min, x, bound, at_bound);
}

Value clamp(Builder& b, const Site& op, Value x, double low, double high, AtBound at_bound) {
  const Value raised = at_least(b, op, x, b.scalar(low, b.dtype(x)), at_bound);
  return at_most(b, op, raised, b.scalar(high, b.dtype(x)), at_bound);
}

Value unless_positive(Builder& b, Value x, Term below) { return b.where(b.less(0.0, x), x, below); }

Value exponential_linear(Builder& b, Value x, double alpha, double width) {
  // The branch that is not taken must not overflow, or its gradient would be NaN.
  const Value negative = b.where(b.less(0.0, x), 0.0, x);
  return unless_positive(b, x, b.mul(b.apply(Fn::Expm1, {b.div(negative, width)}), alpha));
}

Value softplus_of(Builder& b, Value x) {
  constexpr double kLinearFrom = 40;  // the result is x to every digit, and exp is still finite
  const Value is_linear = b.less(kLinearFrom, x);
  const Value curve = b.apply(Fn::Log1p, {b.exp(b.widen(b.where(is_linear, 0.0, x)))});
  return b.where(is_linear, x, b.cast(curve, b.dtype(x)));
}

}  // namespace netlap::onnx
