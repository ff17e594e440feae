// What ONNX Runtime's quantisers write in the QOperator format. Each operator becomes the
// DequantizeLinear, float operator and QuantizeLinear that it stands for.
#include <cstring>

#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/integer_products.h"

namespace netlap::onnx {
namespace {

/// The input at `first`, with the scale and the zero point that follow it.
Quantized operand(const Composer& c, size_t first) {
  return {c[first], c[first + 1], c.optional(first + 2)};
}

/// With the scale at `first` and the zero point after it. Without one, the type is that of `like`.
Items requantized(const Composer& c, const Expr& y, size_t first, const Expr& like) {
  const Expr zero = c.site().has(first + 1) ? c[first + 1] : c.number(0, like.dtype());
  return results({call("QuantizeLinear", {y, c[first], zero})});
}

std::string float_operator(const Site& op) { return op.name().substr(std::strlen("QLinear")); }

Items binary(Builder& b, const Site& op) {
  const Composer c(b, op, 8);
  const Expr y = call(float_operator(op), {operand(c, 0).real(), operand(c, 3).real()});
  return requantized(c, y, 6, c[0]);
}

Items activation(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"alpha"});
  return requantized(c, operand(c, 0).real().apply(float_operator(op), op.attributes()), 3, c[0]);
}

/// Unlike AveragePool, ONNX Runtime's operator also counts what `ceil_mode` adds beyond the pads.
Expr counting_whole_windows(const Site& op, const Expr& x, const Expr& pooled) {
  const Shape kernel = op.integers("kernel_shape");
  const Shape strides = op.integers("strides", Shape(kernel.size(), 1));
  Shape pads = op.integers("pads", Shape(2 * kernel.size(), 0));
  for (size_t i = 0; i < kernel.size(); ++i) pads[kernel.size() + i] += strides[i] - 1;
  pads.insert(pads.begin() + std::ssize(kernel), 2, 0);
  pads.insert(pads.begin(), 2, 0);
  Expr y = call("Pad", {x, x.composer().integers(pads)})
               .apply("AveragePool", {{"kernel_shape", kernel}, {"strides", strides}});
  for (int64_t axis = 2; axis < y.rank(); ++axis) y = y.slice(axis, 0, pooled.length(axis));
  return y;
}

Items pool(Builder& b, const Site& op) {
  const Composer c(b, op, 5,
                   {"auto_pad", "ceil_mode", "channels_last", "count_include_pad", "kernel_shape",
                    "pads", "strides"});
  const bool is_last = op.flag("channels_last");
  const Expr x = Quantized{is_last ? c[0].channels_first() : c[0], c[1], c.optional(2)}.real();
  Expr y = x.apply(float_operator(op), c.attributes_but({"channels_last"}));
  if (op.flag("ceil_mode") && op.flag("count_include_pad") &&
      !op.text("auto_pad", "").starts_with("SAME")) {
    y = counting_whole_windows(op, x, y);
  }
  return requantized(c, is_last ? y.channels_last() : y, 3, c[0]);
}

Items reduce_mean(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"axes", "keepdims"});
  const Expr y =
      operand(c, 0).real().reduce("ReduceMean", op.integers("axes"), op.flag("keepdims", true));
  return requantized(c, y, 3, c[0]);
}

Items softmax(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"axis", "opset"});
  const auto opset = static_cast<int>(bounded(op.integer("opset"), 1, kNewestOpset, "opset"));
  const Items y =
      op.call("Softmax", operand(c, 0).real().item(), {{"axis", op.integer("axis", -1)}}, 1, opset);
  return requantized(c, {c, y[0]}, 3, c[0]);
}

Items concatenate(Builder& b, const Site& op) {
  const Composer c(b, op, op.items().size(), {"axis"});
  Operands parts = {operand(c, 2).real()};
  for (size_t i = 5; i < op.items().size(); i += 3) parts.emplace_back(operand(c, i).real());
  return requantized(c, concat(parts, op.integer("axis")), 0, c[2]);
}

Items choose(Builder& b, const Site& op) {
  const Composer c(b, op, 9);
  return requantized(c, where(c[0], operand(c, 1).real(), operand(c, 4).real()), 7, c[1]);
}

Items conv(Builder& b, const Site& op) {
  const Composer c(
      b, op, 9,
      {"auto_pad", "channels_last", "dilations", "group", "kernel_shape", "pads", "strides"});
  const bool is_last = op.flag("channels_last");
  Operands inputs = {is_last ? c[0].channels_first() : c[0]};
  for (size_t i = 1; i < op.items().size(); ++i) inputs.emplace_back(c.optional(i));
  const Expr y = call("QLinearConv", inputs, c.attributes_but({"channels_last"}));
  return results({is_last ? y.channels_last() : y});
}

/// The bias has the product's scale. Without a scale for the result, that stays in floats.
Items gemm(Builder& b, const Site& op) {
  const Composer c(b, op, 9, {"alpha", "transA", "transB"});
  const Expr bias = op.has(6) ? c[6].cast(DType::F32) * (c[1] * c[4]) : Expr();
  Attributes attributes = op.attributes();
  attributes["beta"] = op.number("alpha", 1);
  const Expr weight = operand(c, 3).real(op.flag("transB") ? 0 : 1);
  const Expr y = call("Gemm", {operand(c, 0).real(), weight, bias}, attributes);
  return op.has(7) ? requantized(c, y, 7, c[0]) : results({y});
}

Items matmul_integer_to_float(Builder& b, const Site& op) {
  const Composer c(b, op, 7);
  const Expr y = multiply_integers({c[0], c[2], c.optional(4)}, {c[1], c[3], c.optional(5)});
  return results({y + c.optional(6)});
}

Items dynamic_quantize_matmul(Builder& b, const Site& op) {
  const Composer c(b, op, 5);
  return results({multiply_integers(quantize_dynamically(c[0]), operand(c, 1)) + c.optional(4)});
}

}  // namespace

Operators contrib_quantized_operators() {
  return {
      composed("com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul, {2}),
      composed("com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float, {2, 3}),
      composed("com.microsoft.QGemm", gemm, {1, 4, 7}),
      composed("com.microsoft.QLinearAdd", binary, {1, 4, 6}),
      composed("com.microsoft.QLinearAveragePool", pool, {1, 3}),
      composed("com.microsoft.QLinearConcat", concatenate),
      composed("com.microsoft.QLinearConv", conv, {1, 4, 6}),
      composed("com.microsoft.QLinearGlobalAveragePool", pool, {1, 3}),
      composed("com.microsoft.QLinearLeakyRelu", activation, {1, 3}),
      composed("com.microsoft.QLinearMul", binary, {1, 4, 6}),
      composed("com.microsoft.QLinearReduceMean", reduce_mean, {1, 3}),
      composed("com.microsoft.QLinearSigmoid", activation, {1, 3}),
      composed("com.microsoft.QLinearSoftmax", softmax, {1, 3}),
      composed("com.microsoft.QLinearWhere", choose, {2, 5, 7}),
  };
}

}  // namespace netlap::onnx
