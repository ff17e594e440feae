#include "graph/ir/quantized.h"

#include <algorithm>

#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/quantize.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// With the rank of `x`, and size 1 where it only repeats.
Value parameter_for(Builder& b, Value x, Value parameter) {
  return b.unbroadcast(b.broadcast(parameter, b.shape(x)));
}

/// U8 numbers as the I8 ones that are 128 less.
Value as_signed(Builder& b, Value q) {
  return b.dtype(q) == DType::U8 ? b.cast(b.apply(Fn::Xor, {q, 128.0}), DType::I8) : q;
}

/// For each element of the result, the sum of the elements of `x` that went into it.
Value sums_of_input(Builder& b, const Op& product, Value x, const Shape& w) {
  const auto* conv = product.as<Conv>();
  if (!conv) return b.sum(b.cast(x, DType::I32), {b.rank(x) - 1});
  Shape ones = w;
  ones[0] = conv->groups;
  const Value sums = b.emit(product, {x, b.full({DType::I8, ones}, 1)});
  if (conv->groups == 1) return sums;
  Shape result = b.shape(sums);
  result[1] = w[0];
  const Value by_group = b.unsqueeze(sums, 2);
  Shape repeated = b.shape(by_group);
  repeated[2] = w[0] / conv->groups;
  return b.reshape(b.broadcast(by_group, repeated), result);
}

Axes summed_axes(const Op& product, size_t operand, int64_t rank) {
  if (product.as<MatMul>()) return {rank - 1 - static_cast<int64_t>(operand)};
  Axes axes = all_axes(rank);
  axes.erase(axes.begin());
  return axes;
}

/// Moves the window's padding into `x`.
Op pad_first(Builder& b, Conv conv, Value& x, Value zero) {
  Pad pad{Shape(b.rank(x), 0), Shape(b.rank(x), 1), b.shape(x)};
  for (int64_t i = 0; i < conv.window.rank(); ++i) {
    pad.starts[i + 2] = std::exchange(conv.window.pad_before[i], 0);
    pad.shape[i + 2] += pad.starts[i + 2] + std::exchange(conv.window.pad_after[i], 0);
  }
  x = pad_quantized(b, pad, x, zero);
  return conv;
}

}  // namespace

Value quantize(Builder& b, Value x, Value scale, Value zero) {
  const bool is_known = b.is_constant(x) && b.is_constant(scale) && b.is_constant(zero);
  if (is_known || !is_quantized_type(b.dtype(zero))) return spell_quantize(b, x, scale, zero);
  return b.emit(Quantize{},
                {is_float(b.dtype(x)) ? x : b.cast(x, DType::F32),
                 parameter_for(b, x, b.cast(scale, DType::F32)), parameter_for(b, x, zero)});
}

Value dequantize(Builder& b, Value q, Value scale, Value zero, DType to) {
  if (!zero) zero = b.scalar(0, b.dtype(q));
  // A constant with fewer than two axes is no weight of a product, and is better folded at once.
  if (!is_quantized_type(b.dtype(q)) || b.dtype(zero) != b.dtype(q) ||
      (b.is_constant(q) && b.rank(q) < 2)) {
    return spell_dequantize(b, q, scale, zero, to);
  }
  return b.emit(Dequantize{to},
                {q, parameter_for(b, q, b.cast(scale, DType::F32)), parameter_for(b, q, zero)});
}

Value spell_quantize(Builder& b, Value x, Value scale, Value zero) {
  Value scaled = b.div(b.cast(x, DType::F32), b.cast(scale, DType::F32));
  if (!is_all_zero(b, zero)) {
    if (!is_float(b.dtype(zero))) scaled = b.apply(Fn::Round, {scaled});
    scaled = b.add(scaled, b.cast(zero, DType::F32));
  }
  return round_to(b, scaled, b.dtype(zero));
}

Value spell_dequantize(Builder& b, Value q, Value scale, Value zero, DType to) {
  Value x = b.cast(q, DType::F32);
  if (!is_all_zero(b, zero)) x = b.sub(x, b.cast(zero, DType::F32));
  return b.cast(b.mul(x, b.cast(scale, DType::F32)), to);
}

Value round_to(Builder& b, Value x, DType dtype) {
  if (dtype == DType::U8 || dtype == DType::I8) {
    return b.emit(Pointwise{Fn::Saturate, dtype}, {b.cast(x, DType::F32)});
  }
  if (is_float(dtype) && dtype != DType::F8E5M2) return b.cast(x, dtype);
  const auto [lowest, highest] = range_of(dtype);
  if (size_of(dtype) > 2) x = b.cast(x, DType::F64);  // FP32 does not hold the bounds
  return b.cast(b.min(b.max(is_float(dtype) ? x : b.apply(Fn::Round, {x}), lowest), highest),
                dtype);
}

bool is_all_zero(const Builder& b, Value value) {
  const std::optional<Tensor> known = b.constant_value(b.unbroadcast(value));
  return known && std::ranges::count(known->to_vector<double>(), 0.0) == known->count();
}

Value pad_quantized(Builder& b, const Pad& pad, Value q, Value zero) {
  const Value padded = b.emit(pad, {q});
  if (is_all_zero(b, zero) || padded == q) return padded;
  Pad thin = pad;
  Shape source = b.shape(q);
  for (size_t i = 0; i < source.size(); ++i) {
    if (source[i] == pad.shape[i]) source[i] = thin.shape[i] = 1;
  }
  return b.where(b.emit(thin, {b.full({DType::Bool, source}, 1)}), padded, zero);
}

Value integer_product(Builder& b, const Op& product, Value x, Value x_zero, Value w, Value w_zero) {
  w = as_signed(b, w);
  w_zero = as_signed(b, w_zero);
  const auto* conv = product.as<Conv>();
  const bool x_is_centered = is_all_zero(b, x_zero);
  const Op op = conv && !x_is_centered ? pad_first(b, *conv, x, x_zero) : bare_quantized(product);
  const Axes summed = summed_axes(op, 1, b.rank(w));
  Value sums = b.emit(op, {x, w});
  if (!x_is_centered) {
    Value centered = b.cast(w, DType::I32);
    if (!is_all_zero(b, w_zero)) centered = b.sub(centered, b.cast(w_zero, DType::I32));
    const Value totals = against_result(b, op, b.sum(centered, summed));
    sums = b.sub(sums, b.mul(b.cast(x_zero, DType::I32), totals));
  }
  if (is_all_zero(b, w_zero)) return sums;
  return b.sub(sums, b.mul(against_result(b, op, b.cast(w_zero, DType::I32)),
                           sums_of_input(b, op, x, b.shape(w))));
}

bool is_constant_in_sums(const Op& product, size_t operand, const Shape& parameter) {
  return std::ranges::all_of(summed_axes(product, operand, std::ssize(parameter)),
                             [&](int64_t axis) { return parameter[axis] == 1; });
}

Value against_result(Builder& b, const Op& product, Value parameter) {
  if (product.as<MatMul>()) return parameter;
  Shape shape = b.shape(parameter);
  std::swap(shape[0], shape[1]);
  return b.reshape(parameter, shape);
}

const Epilogue* epilogue_of(const Op& op) {
  if (const auto* conv = op.as<Conv>()) return &conv->epilogue;
  return op.as<MatMul>() ? &op.as<MatMul>()->epilogue : nullptr;
}

Op with_epilogue(const Op& product, const Epilogue& epilogue) {
  const auto* conv = product.as<Conv>();
  return conv ? Op(Conv{conv->window, conv->groups, epilogue}) : Op(MatMul{epilogue});
}

Op bare_quantized(const Op& product) {
  return product.as<Conv>() ? with_epilogue(product, {}) : Op(MatMul{.wide = true});
}

bool is_quantized_product(const Graph& graph, const Node& node) {
  const Epilogue* epilogue = epilogue_of(node.op);
  return epilogue && size_of(graph.type(node.input(0)).dtype) == 1 &&
         (epilogue->scaled_to || size_of(node.types[0].dtype) == 4);
}

}  // namespace netlap
