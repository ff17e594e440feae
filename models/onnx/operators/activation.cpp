#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

Value clamp_to_unit(Builder& b, Value x) { return b.min(b.max(x, 0.0), 1.0); }

/// `x` where it is positive, else `below`.
Value unless_positive(Builder& b, Value x, Value below) {
  return b.where(b.less(0.0, x), x, below);
}

/// exp(x) - 1 where x is negative. Elsewhere it is not used, but must not overflow, or its
/// gradient would be NaN.
Value saturating(Builder& b, Value x) { return b.apply(Fn::Expm1, {b.min(x, 0.0)}); }

/// log(1 + exp(x)), which is x to every digit long before exp overflows.
Value soft_ramp(Builder& b, Value x) {
  const Value exact = b.apply(Fn::Log1p, {b.exp(b.min(b.widen(x), 40.0))});
  return b.where(b.less(40.0, x), x, b.cast(exact, b.dtype(x)));
}

Items leaky_relu(Builder& b, const Site& op) {
  return unless_positive(b, op[0], b.mul(op[0], op.number("alpha", 0.01F)));
}

Items prelu(Builder& b, const Site& op) {
  return unless_positive(b, op[0], b.mul(op[0], b.broadcast(op[1], b.shape(op[0]))));
}

Items elu(Builder& b, const Site& op) {
  return unless_positive(b, op[0], b.mul(saturating(b, op[0]), op.number("alpha", 1)));
}

Items selu(Builder& b, const Site& op) {
  const Value below = b.mul(saturating(b, op[0]), op.number("alpha", 1.67326319217681884765625));
  return b.mul(unless_positive(b, op[0], below), op.number("gamma", 1.05070102214813232421875));
}

Items celu(Builder& b, const Site& op) {
  const double alpha = op.number("alpha", 1);
  const Value below = b.apply(Fn::Expm1, {b.div(b.min(op[0], 0.0), alpha)});
  return unless_positive(b, op[0], b.mul(below, alpha));
}

Items hard_sigmoid(Builder& b, const Site& op) {
  return clamp_to_unit(b, b.add(b.mul(op[0], op.number("alpha", 0.2F)), op.number("beta", 0.5)));
}

Items hard_swish(Builder& b, const Site& op) {
  return b.mul(op[0], clamp_to_unit(b, b.add(b.mul(op[0], 1.0 / 6), 0.5)));
}

Items softplus(Builder& b, const Site& op) { return soft_ramp(b, op[0]); }

Items softsign(Builder& b, const Site& op) {
  return b.div(op[0], b.add(b.apply(Fn::Abs, {op[0]}), 1.0));
}

Items mish(Builder& b, const Site& op) {
  return b.mul(op[0], b.apply(Fn::Tanh, {soft_ramp(b, op[0])}));
}

Items swish(Builder& b, const Site& op) {
  return b.mul(op[0], b.apply(Fn::Sigmoid, {b.mul(op[0], op.number("alpha", 1))}));
}

Items gelu(Builder& b, const Site& op) {
  const bool exact = op.choice("approximate", {"none", "tanh"}) == "none";
  return b.apply(exact ? Fn::Gelu : Fn::GeluTanh, {op[0]});
}

Items thresholded_relu(Builder& b, const Site& op) {
  return b.where(b.less(op.number("alpha", 1), op[0]), op[0], 0.0);
}

Items shrink(Builder& b, const Site& op) {
  const Value x = is_float(b.dtype(op[0])) ? op[0] : b.cast(op[0], DType::F64);
  const double bound = op.number("lambd", 0.5);
  const double bias = op.number("bias", 0);
  const Value above = b.where(b.less(bound, x), b.sub(x, bias), 0.0);
  return b.cast(b.where(b.less(x, -bound), b.add(x, bias), above), b.dtype(op[0]));
}

Items clip(Builder& b, const Site& op) {
  Value x = op[0];
  if (op.find("min")) x = b.max(x, op.number("min"));
  if (op.has(1)) x = b.max(x, as_scalar(b, op.setting(1)));
  if (op.find("max")) x = b.min(x, op.number("max"));
  if (op.has(2)) x = b.min(x, as_scalar(b, op.setting(2)));
  return x;
}

/// While training it is live whatever the model says, since most are exported in evaluation mode.
Items dropout(Builder& b, const Site& op) {
  const Value x = op[0];
  double ratio = 0;
  if (op.options().training ? op.options().dropout : op.has(2) && op.known_integer(2) != 0) {
    ratio = op.has(1) ? op.known_number(1) : op.number("ratio", 0.5);
  }
  if (!(ratio >= 0 && ratio < 1)) fail("the ratio must be from 0 to below 1, but is {}", ratio);
  const DType mask = op.opset() < 10 ? b.dtype(x) : DType::Bool;
  if (ratio == 0) return Values{x, b.full({mask, b.shape(x)}, 1)};
  const Value kept = b.less_equal(ratio, op.uniform(b.shape(x)));
  return Values{b.where(kept, b.mul(x, 1 / (1 - ratio)), 0.0), b.cast(kept, mask)};
}

}  // namespace

Operators activation_operators() {
  return {
      {"Celu", celu, 12},
      {"Clip", clip},
      {"Dropout", dropout},
      {"Elu", elu},
      {"Gelu", gelu, 20},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", hard_swish, 14},
      {"LeakyRelu", leaky_relu},
      {"Mish", mish, 18},
      {"PRelu", prelu},
      {"Selu", selu},
      {"Shrink", shrink, 9},
      {"Softplus", softplus},
      {"Softsign", softsign},
      {"Swish", swish, 24},
      {"ThresholdedRelu", thresholded_relu, 10},
  };
}

}  // namespace netlap::onnx
