// Quantised models get the standard's numbers, through floats: they are right here, not fast.
#include "models/onnx/conversion.h"
#include "models/onnx/operators.h"
#include "models/onnx/windows.h"

namespace netlap::onnx {
namespace {

/// A scale or zero point, laid out against `x`: one for all, one a position of an axis, or one a
/// block of positions.
Value laid_out(Builder& b, const Site& op, Value x, Value parameter) {
  if (b.type(parameter).count() == 1) return as_scalar(b, parameter);
  const int64_t axis = op.axis(x, 1);
  const int64_t block = bounded(op.integer("block_size", 0), 0, INT32_MAX, "block_size");
  if (block == 0) return b.broadcast(along(b, parameter, axis, b.rank(x)), b.shape(x));
  Shape blocks = b.shape(x);
  blocks[axis] = ceil_div(blocks[axis], block);
  expect_type("a blocked scale or zero point", b.type(parameter), {b.dtype(parameter), blocks});
  const Value source = b.div(positions(b, {b.shape(x)[axis]}, 0), static_cast<double>(block));
  return b.take(parameter, source, axis);
}

Value quantize(Builder& b, Value scaled, Value zero, bool saturating = true) {
  const DType dtype = b.dtype(zero);
  if (is_8_bit_float(dtype)) {
    return convert(b, b.add(b.widen(scaled), b.cast(zero, widened(b.dtype(scaled)))), dtype,
                   saturating);
  }
  if (!accepts(Domain::Integer, dtype)) fail("cannot quantise to {}", name_of(dtype));
  const Value whole = b.apply(Fn::Round, {b.widen(scaled)});
  return saturate(b, b.add(whole, b.cast(zero, b.dtype(whole))), dtype);
}

Items quantize_linear(Builder& b, const Site& op) {
  const Value scale = laid_out(b, op, op[0], op[1]);
  const DType precision =
      op.dtype("precision", is_float(b.dtype(scale)) ? b.dtype(scale) : DType::F32);
  const Value zero =
      op.has(2) ? laid_out(b, op, op[0], op[2]) : b.scalar(0, op.dtype("output_dtype", DType::U8));
  return quantize(b, b.div(b.cast(op[0], precision), b.cast(scale, precision)), zero,
                  op.flag("saturate", true));
}

Items dequantize_linear(Builder& b, const Site& op) {
  Value x = b.cast(op[0], DType::F32);
  if (op.has(2)) x = b.sub(x, b.cast(laid_out(b, op, x, op[2]), DType::F32));
  const Value y = b.mul(x, b.cast(laid_out(b, op, x, op[1]), DType::F32));
  return b.cast(y, op.dtype("output_dtype", b.dtype(op[1])));
}

/// Input `parameter` in FP64, which holds every sum of 8-bit products exactly. A vector goes along
/// `axis` of a tensor of this rank.
Value parameter_of(Builder& b, const Site& op, size_t parameter, int64_t axis, int64_t rank) {
  const Value value = b.cast(op[parameter], DType::F64);
  if (b.type(value).count() == 1) return as_scalar(b, value);
  return b.rank(value) == 1 ? along(b, value, axis, rank) : value;
}

Value centered(Builder& b, const Site& op, size_t input, size_t zero, int64_t axis) {
  const Value x = b.cast(op[input], DType::F64);
  return op.has(zero)
             ? b.sub(x, b.broadcast(parameter_of(b, op, zero, axis, b.rank(x)), b.shape(x)))
             : x;
}

Items matmul_integer(Builder& b, const Site& op) {
  return b.cast(b.matmul(centered(b, op, 0, 2, -2), centered(b, op, 1, 3, -1)), DType::I32);
}

Items conv_integer(Builder& b, const Site& op) {
  return b.cast(convolve(b, op, centered(b, op, 0, 2, 1), centered(b, op, 1, 3, 0)), DType::I32);
}

/// `left` and `right` are the axes of `sums` along which the two operands' scales may vary.
Value requantize(Builder& b, const Site& op, Value sums, int64_t left, int64_t right) {
  const auto scale = [&](size_t input, int64_t axis) {
    return parameter_of(b, op, input, axis, b.rank(sums));
  };
  const Value factor = b.div(b.mul(scale(1, left), scale(4, right)), scale(6, left));
  const Value zero = b.cast(scale(7, left), b.dtype(op[7]));
  return quantize(b, b.mul(sums, factor), zero);
}

Items qlinear_matmul(Builder& b, const Site& op) {
  return requantize(b, op, b.matmul(centered(b, op, 0, 2, -2), centered(b, op, 3, 5, -1)), -2, -1);
}

Items qlinear_conv(Builder& b, const Site& op) {
  Value sums = convolve(b, op, centered(b, op, 0, 2, 1), centered(b, op, 3, 5, 0));
  if (op.has(8)) sums = b.add(sums, parameter_of(b, op, 8, 1, b.rank(sums)));
  return requantize(b, op, sums, 1, 1);
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", conv_integer, 10, Operator::Discrete},
      {"DequantizeLinear", dequantize_linear, 10, Operator::Discrete, {1}},
      {"MatMulInteger", matmul_integer, 10, Operator::Discrete},
      {"QLinearConv", qlinear_conv, 10, Operator::Discrete, {1, 4, 6}},
      {"QLinearMatMul", qlinear_matmul, 10, Operator::Discrete, {1, 4, 6}},
      {"QuantizeLinear", quantize_linear, 10, Operator::Discrete, {1}},
  };
}

}  // namespace netlap::onnx
