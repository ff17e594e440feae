#include "models/onnx/operators.h"
#include "models/onnx/piecewise.h"

namespace netlap::onnx {
namespace {

Items leaky_relu(Builder& b, const Site& op) {
  return unless_positive(b, op[0], b.mul(op[0], op.number("alpha", 0.01F)));
}

/// Before opset 7, a vector of slopes has one for each channel.
Items prelu(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op[0]);
  const bool per_channel = op.opset() < 7 && shape.size() > 1 && b.shape(op[1]) == Shape{shape[1]};
  const Value slope = per_channel ? along(b, op[1], 1, b.rank(op[0])) : op[1];
  return unless_positive(b, op[0], b.mul(op[0], b.broadcast(slope, shape)));
}

Items elu(Builder& b, const Site& op) {
  return exponential_linear(b, op[0], op.number("alpha", 1));
}

Items selu(Builder& b, const Site& op) {
  const bool old = op.opset() < 6;
  const double alpha = op.number("alpha", old ? 1.6732F : 1.67326319217681884765625);
  const double gamma = op.number("gamma", old ? 1.0507F : 1.05070102214813232421875);
  return b.mul(exponential_linear(b, op[0], alpha), gamma);
}

Items celu(Builder& b, const Site& op) {
  return exponential_linear(b, op[0], op.number("alpha", 1), op.number("alpha", 1));
}

Items hard_sigmoid(Builder& b, const Site& op) {
  const Value line = b.add(b.mul(op[0], op.number("alpha", 0.2F)), op.number("beta", 0.5));
  return clamp(b, op, line, 0, 1, AtBound::Stops);
}

Items hard_swish(Builder& b, const Site& op) {
  return b.mul(op[0], clamp(b, op, b.add(b.mul(op[0], 1.0 / 6), 0.5), 0, 1, AtBound::Stops));
}

Items softplus(Builder& b, const Site& op) { return softplus_of(b, op[0]); }

Items softsign(Builder& b, const Site& op) {
  return b.div(op[0], b.add(b.apply(Fn::Abs, {op[0]}), 1.0));
}

Items mish(Builder& b, const Site& op) {
  return b.mul(op[0], b.apply(Fn::Tanh, {softplus_of(b, op[0])}));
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

/// Both `torch.clamp` and ReLU6 are exported as Clip, and only the bounds tell them apart.
Items clip(Builder& b, const Site& op) {
  const auto bound = [&](size_t input, std::string_view attribute) {
    if (op.has(input)) return as_scalar(b, op[input]);
    return op.find(attribute) ? b.scalar(op.number(attribute), b.dtype(op[0])) : Value();
  };
  const Value low = bound(1, "min");
  const Value high = bound(2, "max");
  const bool is_relu6 = low && high && b.scalar_value(low) == 0 && b.scalar_value(high) == 6;
  const AtBound at_bound = is_relu6 ? AtBound::Stops : AtBound::Passes;
  const Value raised = low ? at_least(b, op, op[0], low, at_bound) : op[0];
  return high ? at_most(b, op, raised, high, at_bound) : raised;
}

/// While training it is live whatever the model says, since most are exported in evaluation mode.
Items dropout(Builder& b, const Site& op) {
  const Value x = op[0];
  double ratio = 0;
  const auto asked = [&] {
    return op.opset() < 7 ? !op.flag("is_test", true) : op.has(2) && op.known_integer(2) != 0;
  };
  if (op.options().training ? op.options().dropout : asked()) {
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
      {"Clip", clip, 1, Operator::Smooth, {1, 2}},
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
