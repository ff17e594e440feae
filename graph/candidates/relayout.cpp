#include "graph/candidates/relayout.h"

#include <algorithm>

namespace netlap {
namespace {

Shape negated(Shape values) {
  for (int64_t& value : values) value = -value;
  return values;
}

Value build(const EquivalentConv& conv, Builder& b, Values in) {
  const ConvProblem& p = conv.original;
  const auto weight = [&](Value w) {
    return conv.make_weight ? conv.make_weight(b, w) : conv.w.apply(b, w);
  };
  if (p.result == ConvProblem::Result::X) {
    const ConvGradInput op{conv.window, p.groups, conv.x.result_shape()};
    return conv.x.undo(b, b.emit(op, {conv.y.apply(b, in[0]), weight(in[1])}));
  }
  if (p.result == ConvProblem::Result::W) {
    const ConvGradWeight op{conv.window, p.groups, conv.w.result_shape()};
    return conv.w.undo(b, b.emit(op, {conv.x.apply(b, in[0]), conv.y.apply(b, in[1])}));
  }
  in[0] = conv.x.apply(b, in[0]);
  in[1] = weight(in[1]);
  if (p.epilogue.bias) {
    Value& bias = in[Epilogue::bias_input()];
    bias = conv.make_bias ? conv.make_bias(b, bias)
                          : b.pad(bias, {0}, {conv.y.shape().back() - p.y.shape[1]});
  }
  if (p.epilogue.residual) in.back() = conv.y.apply(b, in.back());
  return conv.y.undo(b, b.emit(Conv{conv.window, p.groups, p.epilogue}, in));
}

}  // namespace

Relayout::Relayout(const Shape& shape)
    : shape_(permuted(shape, channels_last(std::ssize(shape)))) {}

Relayout& Relayout::pad(const Shape& before, const Shape& after) {
  forward_.emplace_back([=](Builder& b, Value x) { return b.pad(x, before, after); });
  backward_.emplace_back(
      [=](Builder& b, Value x) { return b.pad(x, negated(before), negated(after)); });
  for (size_t i = 0; i < shape_.size(); ++i) shape_[i] += before[i] + after[i];
  return *this;
}

Relayout& Relayout::pad_to(const Shape& shape) {
  Shape after(shape.size());
  std::ranges::transform(shape, shape_, after.begin(), std::minus());
  return pad(Shape(shape.size()), after);
}

Relayout& Relayout::pad_axis_to(int64_t axis, int64_t size) {
  Shape shape = shape_;
  shape[axis] = size;
  return pad_to(shape);
}

Relayout& Relayout::reshape(const Shape& shape) {
  forward_.emplace_back([=](Builder& b, Value x) { return b.reshape(x, shape); });
  backward_.emplace_back([old = shape_](Builder& b, Value x) { return b.reshape(x, old); });
  shape_ = shape;
  return *this;
}

Relayout& Relayout::transpose(const Axes& order) {
  forward_.emplace_back([=](Builder& b, Value x) { return b.transpose(x, order); });
  backward_.emplace_back([=](Builder& b, Value x) { return b.transpose(x, inverse(order)); });
  shape_ = permuted(shape_, order);
  return *this;
}

Shape Relayout::result_shape() const {
  return permuted(shape_, inverse(channels_last(std::ssize(shape_))));
}

Value Relayout::apply(Builder& b, Value x) const {
  x = to_channels_last(b, x);
  for (const Step& step : forward_) x = step(b, x);
  return from_channels_last(b, x);
}

Value Relayout::undo(Builder& b, Value x) const {
  x = to_channels_last(b, x);
  for (auto step = backward_.rbegin(); step != backward_.rend(); ++step) x = (*step)(b, x);
  return from_channels_last(b, x);
}

EquivalentConv::EquivalentConv(const ConvProblem& problem)
    : original(problem),
      window(problem.window),
      x(problem.x.shape),
      w(problem.w.shape),
      y(problem.y.shape) {}

Candidate EquivalentConv::candidate(std::string name) const {
  return {std::move(name), [*this](Builder& b, const Values& in) { return build(*this, b, in); }};
}

}  // namespace netlap
