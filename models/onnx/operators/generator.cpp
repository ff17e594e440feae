#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/onnx/operators.h"
#include "ops/primitives/reduce.h"

namespace netlap::onnx {
namespace {

Items constant(Builder& b, const Site& op) {
  if (op.find("value")) return b.constant(op.tensor("value"));
  if (op.find("sparse_value")) return b.constant(op.tensor("sparse_value"));
  if (op.find("value_float")) return b.scalar(op.number("value_float"), DType::F32);
  if (op.find("value_int")) return b.constant(Tensor::of<int64_t>({}, {op.integer("value_int")}));
  if (op.find("value_ints")) {
    const Shape values = op.integers("value_ints");
    return b.constant(Tensor::of({std::ssize(values)}, values));
  }
  if (!op.find("value_floats")) fail("it has no numeric value, and strings are not supported");
  const std::vector<double> values = op.numbers("value_floats");
  return b.constant(Tensor::of({std::ssize(values)}, values).cast(DType::F32));
}

Shape checked(Shape shape) {
  bounded(std::ssize(shape), 0, kMostAxes, "the number of axes");
  element_count(shape);
  return shape;
}

Items constant_of_shape(Builder& b, const Site& op) {
  const Value fill = op.find("value") ? b.constant(op.tensor("value")) : b.scalar(0, DType::F32);
  return b.broadcast(as_scalar(b, fill), checked(op.known_integers(0)));
}

Items range(Builder& b, const Site& op) {
  const DType dtype = b.dtype(op[0]);
  if (op.known_number(2) == 0) fail("the step must not be zero");
  // Long doubles hold every i64.
  const auto exact = [&](size_t input) {
    return is_float(dtype) ? static_cast<long double>(op.known_number(input))
                           : static_cast<long double>(op.known_integer(input));
  };
  const long double span = (exact(1) - exact(0)) / exact(2);
  const long double count =
      std::ceil(widened(dtype) == DType::F32 ? static_cast<float>(span) : span);
  if (!(count <= kMostTableElements)) {
    fail("it would have {} elements, but the limit is {}", static_cast<double>(count),
         kMostTableElements);
  }
  const Value steps = b.iota({count > 0 ? static_cast<int64_t>(count) : 0}, 0);
  const auto scalar = [&](size_t input) {
    return b.widen(as_scalar(b, b.constant(op.known(op[input]))));
  };
  return b.cast(b.add(b.mul(b.cast(steps, widened(dtype)), scalar(2)), scalar(0)), dtype);
}

Items eye_like(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(0, 2, 2));
  const Value offset = b.sub(positions(b, shape, 1), positions(b, shape, 0));
  return b.cast(b.equal(offset, static_cast<double>(op.integer("k", 0))),
                op.dtype("dtype", b.dtype(op[0])));
}

/// The type of a random tensor: like the input's, if there is one.
TensorType random_type(Builder& b, const Site& op) {
  if (op.has(0)) return {op.dtype("dtype", b.dtype(op[0])), b.shape(op[0])};
  return {op.dtype("dtype", DType::F32), checked(op.integers("shape"))};
}

Items random_uniform(Builder& b, const Site& op) {
  const TensorType type = random_type(b, op);
  const double low = op.number("low", 0);
  return b.cast(b.add(b.mul(op.uniform(type.shape), op.number("high", 1) - low), low), type.dtype);
}

/// By the Box-Muller transform.
Items random_normal(Builder& b, const Site& op) {
  const TensorType type = random_type(b, op);
  const Value radius = b.sqrt(b.mul(b.log(b.sub(1.0, op.uniform(type.shape))), -2.0));
  const Value angle = b.mul(op.uniform(type.shape), 2 * std::numbers::pi);
  const Value normal = b.mul(radius, b.apply(Fn::Cos, {angle}));
  return b.cast(b.add(b.mul(normal, op.number("scale", 1)), op.number("mean", 0)), type.dtype);
}

Items bernoulli(Builder& b, const Site& op) {
  const TensorType type = random_type(b, op);
  return b.cast(b.less(op.uniform(type.shape), b.cast(op[0], DType::F32)), type.dtype);
}

/// Counts the classes whose running total lies below a uniform draw.
Items multinomial(Builder& b, const Site& op) {
  const Value logits = b.cast(op.ranked(0, 2, 2), DType::F32);
  const Value weights = b.exp(b.sub(logits, b.reduce(Fn::Max, logits, {1})));
  const Value totals = b.unsqueeze(b.emit(Scan{Fn::Add, 1}, {weights}), 1);
  const int64_t samples = bounded(op.integer("sample_size", 1), 1, INT32_MAX, "sample_size");
  const Value draws = b.mul(op.uniform({b.shape(logits)[0], samples}), b.sum(weights, {1}));
  const Value below = b.sum(b.cast(b.less_equal(totals, b.unsqueeze(draws, 2)), DType::I32), {2});
  const Value classes = b.min(b.squeeze(below, {2}), static_cast<double>(b.shape(logits)[1] - 1));
  return b.cast(classes, op.dtype("dtype", DType::I32));
}

}  // namespace

Operators generator_operators() {
  return {
      {"Bernoulli", bernoulli, 15, Operator::Discrete},
      {"Constant", constant, 1, Operator::Planned},
      {"ConstantOfShape", constant_of_shape, 9, Operator::Planned},
      {"EyeLike", eye_like, 9, Operator::Planned},
      {"Multinomial", multinomial, 7, Operator::Discrete},
      {"RandomNormal", random_normal, 1, Operator::Discrete},
      {"RandomNormalLike", random_normal, 1, Operator::Discrete},
      {"RandomUniform", random_uniform, 1, Operator::Discrete},
      {"RandomUniformLike", random_uniform, 1, Operator::Discrete},
      {"Range", range, 11, Operator::Planned},
  };
}

}  // namespace netlap::onnx
