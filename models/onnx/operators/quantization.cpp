// Conversions of the 8-bit types stay whole, so that they can be folded into products. The others
// are spelled out.
#include "graph/ir/quantized.h"
#include "models/onnx/conversion.h"
#include "models/onnx/operators.h"
#include "models/onnx/windows.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/quantize.h"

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

Value round_scaled(Builder& b, Value scaled, Value zero, bool saturating) {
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
  const bool saturating = op.flag("saturate", true) || !is_float(b.dtype(zero));
  // A division in 16 bits would only be less exact.
  if (is_quantized_type(b.dtype(zero)) && saturating && widened(precision) == DType::F32) {
    return quantize(b, op[0], scale, zero);
  }
  return round_scaled(b, b.div(b.cast(op[0], precision), b.cast(scale, precision)), zero,
                      saturating);
}

Items dequantize_linear(Builder& b, const Site& op) {
  return dequantize(b, op[0], laid_out(b, op, op[0], op[1]),
                    op.has(2) ? laid_out(b, op, op[0], op[2]) : Value(),
                    op.dtype("output_dtype", b.dtype(op[1])));
}

/// A scale or zero point of `x`, of which a vector goes along `axis`. One left out is zero.
Value parameter_of(Builder& b, const Site& op, size_t parameter, Value x, int64_t axis) {
  const Value value = op.has(parameter) ? op[parameter] : b.scalar(0, b.dtype(x));
  if (b.type(value).count() == 1) return as_scalar(b, value);
  return b.rank(value) == 1 ? along(b, value, axis, b.rank(x)) : value;
}

/// Of the operands in inputs 0 and 1, whose zero points follow them.
Value integer_sums(Builder& b, const Site& op, const Op& product, Values operands, Axes axes) {
  Values zeros;
  bool are_separable = true;
  for (size_t i = 0; i < 2; ++i) {
    const Value x = operands[i];
    if (b.dtype(x) != DType::U8 && b.dtype(x) != DType::I8) {
      fail("expected 8-bit integers, but found {}", to_string(b.type(x)));
    }
    const Value zero = b.cast(parameter_of(b, op, i + 2, op[i], axes[i]), b.dtype(x));
    zeros.push_back(b.unbroadcast(b.broadcast(zero, b.shape(x))));
    are_separable &= is_constant_in_sums(product, i, b.shape(zeros[i]));
  }
  if (are_separable)
    return integer_product(b, product, operands[0], zeros[0], operands[1], zeros[1]);
  // FP64 holds every sum of 8-bit products exactly.
  for (size_t i = 0; i < 2; ++i) {
    operands[i] = b.sub(b.cast(operands[i], DType::F64), b.cast(zeros[i], DType::F64));
  }
  return b.cast(b.emit(product, operands), DType::I32);
}

/// By NumPy's rule, as MatMul.
Items matmul_integer(Builder& b, const Site& op) {
  const bool is_row = b.rank(op.ranked(0, 1, kMostAxes)) == 1;
  const bool is_column = b.rank(op.ranked(1, 1, kMostAxes)) == 1;
  Values operands = {is_row ? b.unsqueeze(op[0], 0) : op[0],
                     is_column ? b.unsqueeze(op[1], 1) : op[1]};
  const auto batch_of = [&](Value x) { return part(b.shape(x), 0, b.rank(x) - 2); };
  const Shape batch = broadcast_shapes(batch_of(operands[0]), batch_of(operands[1]));
  for (Value& x : std::span(operands).first(b.rank(operands[1]) == 2 ? 1 : 2)) {
    x = b.broadcast(x, batch + part(b.shape(x), b.rank(x) - 2, b.rank(x)));
  }
  Value sums = integer_sums(b, op, MatMul{}, operands, {-2, -1});
  if (is_row) sums = b.squeeze(sums, {b.rank(sums) - 2});
  return is_column ? b.squeeze(sums, {b.rank(sums) - 1}) : sums;
}

Items conv_integer(Builder& b, const Site& op) {
  return integer_sums(b, op, convolution_of(b, op, op[0], op[1]), {op[0], op[1]}, {1, 0});
}

/// The real values of an input that its scale and zero point follow.
Value real_operand(Builder& b, const Site& op, size_t input, int64_t axis) {
  const Value q = op[input];
  return dequantize(b, q, parameter_of(b, op, input + 1, q, axis),
                    parameter_of(b, op, input + 2, q, axis));
}

Value quantize_result(Builder& b, const Site& op, Value y, int64_t axis) {
  if (!op.has(7)) fail("the result's zero point is missing");
  return quantize(b, y, parameter_of(b, op, 6, y, axis), parameter_of(b, op, 7, y, axis));
}

Items qlinear_matmul(Builder& b, const Site& op) {
  return quantize_result(b, op, b.matmul(real_operand(b, op, 0, -2), real_operand(b, op, 3, -1)),
                         -2);
}

Items qlinear_conv(Builder& b, const Site& op) {
  Value y = convolve(b, op, real_operand(b, op, 0, 1), real_operand(b, op, 3, 0));
  if (op.has(8)) {
    const auto by_channel = [&](size_t i) {
      return b.cast(parameter_of(b, op, i, y, 1), DType::F32);
    };
    y = b.add(y, b.mul(by_channel(8), b.mul(by_channel(1), by_channel(4))));
  }
  return quantize_result(b, op, y, 1);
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
