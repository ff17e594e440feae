#include "graph/passes/fused_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/passes/grouped_heads.h"
#include "ops/primitives/movement.h"

namespace netlap {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// From this magnitude on FP32 numbers are 4 apart, so adding an ordinary score changes nothing.
constexpr double kAbsorbing = 0x1p25;
/// No mask fills in a number of smaller magnitude than FP16's largest.
constexpr double kLeastFiller = 65504;
constexpr int64_t kWordBits = 32;

/// A bound on the magnitude of the finite elements of `x`, as far as its last few nodes show one.
double finite_bound(const Builder& b, Value x, int depth = 10) {
  if (b.dtype(x) == DType::Bool) return 1;
  if (const std::optional<Tensor> known = b.constant_value(b.unbroadcast(x))) {
    double bound = 0;
    for (const double value : known->to_vector<double>()) {
      if (std::isfinite(value)) bound = std::max(bound, std::fabs(value));
    }
    return bound;
  }
  if (depth == 0) return kInfinity;
  const Node& node = b.producer(x);
  const auto of = [&](size_t input) { return finite_bound(b, node.input(input), depth - 1); };
  if (node.op.is_view()) return of(0);
  const auto* pointwise = node.as<Pointwise>();
  if (!pointwise) return kInfinity;
  switch (pointwise->fn) {
    case Fn::Cast: return of(0);
    case Fn::Add:
    case Fn::Sub: return of(0) + of(1);
    case Fn::Mul: return std::max(of(0), 1.0) * std::max(of(1), 1.0);
    case Fn::Where: return std::max(of(1), of(2));
    default: return kInfinity;
  }
}

bool is_never_true(const Builder& b, Value condition) {
  const std::optional<Tensor> known = b.constant_value(b.unbroadcast(condition));
  return known && std::ranges::max(known->to_vector<float>()) == 0;
}

Value both(Builder& b, Value x, Value y) { return b.apply(Fn::And, {x, y}); }
Value any_in_row(Builder& b, Value x) { return b.reduce(Fn::Max, x, {3}); }

Attention plain_form(Attention op) {
  op.masked = false;
  op.safe = true;
  return op;
}

/// The kernels read a bias for every key, but can share it among batches and heads.
TensorType fused_bias_type(const Attention& op, Types inputs, BiasRows rows) {
  const Shape& bias = inputs[Attention::kBiasInput].shape;
  const bool is_shared = rows == BiasRows::Aligned && !op.causal && bias[2] == 1 &&
                         (!op.masked || inputs[Attention::kMaskInput].shape[2] == 1);
  return {inputs[0].dtype,
          {bias[0], bias[1], is_shared ? 1 : inputs[0].shape[2], inputs[1].shape[2]}};
}

/// With rows of a multiple of 16 bytes, if the type has 16 bits.
TensorType with_aligned_rows(TensorType type) {
  if (is_16_bit_float(type.dtype)) type.shape[3] = round_up(type.shape[3], 8);
  return type;
}

Value with_aligned_rows(Builder& b, Value x) {
  return b.pad(x, Shape(4), {0, 0, 0, with_aligned_rows(b.type(x)).shape[3] - b.shape(x)[3]});
}

std::vector<View> fused_views(const Attention& op, Types inputs, BiasRows rows) {
  std::vector<View> views;
  for (const TensorType& type : inputs.first(3)) {
    views.push_back(View::row_major(with_aligned_rows(type)));
  }
  const int64_t keys = inputs[1].shape[2];
  if (op.biased) {
    const TensorType bias = fused_bias_type(op, inputs, rows);
    views.push_back(View::row_major(rows == BiasRows::Aligned ? with_aligned_rows(bias) : bias)
                        .sliced(Shape(4), Shape(4, 1), bias.shape));
  }
  if (op.dropout) {
    const Shape& q = inputs[0].shape;
    views.push_back(View::row_major({DType::I32, {q[0], q[1], q[2], ceil_div(keys, kWordBits)}}));
  }
  return views;
}

Call laid_out_call(const Op& op, std::vector<View> views) {
  Call call{op, std::move(views)};
  std::vector<TensorType> inputs;
  for (const View& view : call.inputs) inputs.push_back(view.type());
  const std::vector<TensorType> outputs = op.infer(inputs);
  const Layouts layouts = op.layouts(call.inputs, outputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (layouts.copies[i]) call.inputs[i] = View::dense(inputs[i], *layouts.copies[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    call.outputs.push_back(View::dense(outputs[i], layouts.outputs[i]));
  }
  return call;
}

/// The rows whose weights the bias alone decides, given its peaks. Null if there can be none.
Value find_hidden_rows(Builder& b, Value bias, Value peak, Value mask) {
  if (finite_bound(b, bias) < (mask ? kLeastFiller : kAbsorbing)) return {};
  const Value size = b.apply(Fn::Abs, {peak});
  Value rows = b.less_equal(kAbsorbing, size);
  if (mask) rows = b.apply(Fn::Or, {rows, any_in_row(b, both(b, mask, b.equal(bias, peak)))});
  rows = both(b, rows, b.less(size, kInfinity));
  return is_never_true(b, rows) ? Value{} : rows;
}

/// The booleans of each row as the bits of a 32nd as many integers.
Value packed(Builder& b, Value flags) {
  const Shape& shape = b.shape(flags);
  const int64_t words = ceil_div(shape[3], kWordBits);
  const Value padded = b.pad(flags, {0, 0, 0, 0}, {0, 0, 0, words * kWordBits - shape[3]});
  const Value bits = b.reshape(padded, {shape[0], shape[1], shape[2], words, kWordBits});
  const Value powers = b.apply(Fn::ShiftLeft, {1.0, b.cast(b.iota({kWordBits}, 0), DType::I32)});
  return b.squeeze(b.sum(b.where(bits, powers, 0.0), {4}), {4});
}

/// A masked score must not be computed from a NaN or an infinity, since adding -inf keeps that.
void hide_non_finite_keys(Builder& b, Value mask, Value& q, Value& k) {
  const Value broken = any_in_row(b, b.logical_not(b.equal(b.sub(k, k), 0.0)));
  Shape every_key = b.shape(mask);
  every_key[3] = b.shape(k)[2];
  const Value visible = b.broadcast(b.logical_not(mask), every_key);
  // Each query meets each key here, so without the packing this would cost half as much as
  // attention.
  const Value seen = both(b, packed(b, visible), packed(b, b.swap_axes(broken, 2, 3)));
  const Value sees_one = any_in_row(b, b.logical_not(b.equal(seen, 0.0)));
  k = b.where(broken, 0.0, k);
  q = b.where(sees_one, std::numeric_limits<double>::quiet_NaN(), q);
}

struct FusedOperands {
  Values inputs;      ///< of the plain form
  Value hidden_rows;  ///< null if there can be none
};

FusedOperands before_dropout(Builder& b, const Attention& op, const Values& in, BiasRows rows) {
  if (!op.biased) return {{in[0], in[1], in[2]}};
  const TensorType bias_type = fused_bias_type(op, b.graph().types(in), rows);
  const Value mask = op.masked ? in[Attention::kMaskInput] : Value{};
  Value bias = b.widen(in[Attention::kBiasInput]);
  if (op.causal) bias = without_future(b, b.broadcast(bias, bias_type.shape));
  Value peak = b.reduce(Fn::Max, bias, {3});
  const Value hidden_rows = find_hidden_rows(b, bias, peak, mask);
  Value q = hidden_rows ? b.where(hidden_rows, 0.0, in[0]) : in[0];
  Value k = in[1];
  if (mask) {
    hide_non_finite_keys(b, mask, q, k);
    const Value weightless = hidden_rows ? both(b, mask, b.logical_not(hidden_rows)) : mask;
    bias = b.where(weightless, -kInfinity, bias);
  }
  // A row of -inf stays as it is if the softmax is safe. Otherwise the shift makes it NaN.
  if (op.safe) peak = b.where(b.equal(peak, -kInfinity), 0.0, peak);
  bias = b.sub(bias, peak);
  // An online softmax may meet a whole tile of such entries before the peak, and their rounding
  // errors alone would overflow its exponentials. A cast to FP16 has this effect by itself.
  if (bias_type.dtype == DType::BF16) bias = b.where(b.less(bias, -kLeastFiller), -kInfinity, bias);
  bias = b.broadcast(b.cast(bias, bias_type.dtype), bias_type.shape);
  return {{q, k, in[2], bias}, hidden_rows};
}

FusedOperands fused_operands(Builder& b, const Attention& op, const Values& in, BiasRows rows) {
  FusedOperands operands = before_dropout(b, op, in, rows);
  for (Value& x : std::span(operands.inputs).first(3)) x = with_aligned_rows(b, x);
  if (op.biased && rows == BiasRows::Aligned) {
    Value& bias = operands.inputs[Attention::kBiasInput];
    Value padded = with_aligned_rows(b, bias);
    // A Pad keeps its operand's axis order, which for a table of positions has the heads last.
    if (padded != bias && !b.is_constant(bias))
      padded = b.emit(Copy{"Attention needs row-major"}, {padded});
    bias = b.slice(padded, 3, 0, b.shape(bias)[3]);
  }
  if (op.dropout) operands.inputs.push_back(packed(b, in[op.keep_input()]));
  return operands;
}

/// `operands` are those of HiddenRowsGrad, but for the gradient.
void complete_hidden_rows(Builder& b, const Attention& forward, Values operands,
                          Values& gradients) {
  const auto complete = [&](Value& gradient, bool of_keys) {
    HiddenRowsGrad completion{plain_form(forward), of_keys, forward.masked};
    completion.attention.causal = false;  // the bias has that mask in it
    operands[completion.gradient_input()] = gradient;
    gradient = b.emit(completion, operands);
  };
  // dq does not depend on the query, so only a mask can make it wrong.
  if (forward.masked) complete(gradients[0], false);
  complete(gradients[1], true);
}

}  // namespace

Call fused_call(const Attention& op, Types inputs, BiasRows rows) {
  return laid_out_call(plain_form(op), fused_views(op, inputs, rows));
}

Call fused_call(const AttentionGrad& op, Types inputs, BiasRows rows) {
  std::vector<View> views = fused_views(op.attention, inputs, rows);
  const View y = View::row_major(with_aligned_rows(inputs.back()));
  views.insert(views.end(), {y, View::row_major(inputs.end()[-2]), y});
  return laid_out_call(AttentionGrad{plain_form(op.attention), op.with_bias_gradient}, views);
}

Values fused_forward(Builder& b, const Attention& op, const Values& inputs, BiasRows rows) {
  Values in = inputs;
  if (!op.with_statistics && !op.masked) undo_repeated_heads(b, in[1], in[2]);
  Values results = b.emit_all(plain_form(op), fused_operands(b, op, in, rows).inputs);
  results[0] = b.slice(results[0], 3, 0, b.shape(inputs[2])[3]);
  return results;
}

Values fused_backward(Builder& b, const AttentionGrad& op, const Values& inputs, BiasRows rows) {
  const Attention& forward = op.attention;
  const size_t count = forward.input_count();
  auto [operands, hidden_rows] = fused_operands(b, forward, inputs, rows);
  Value statistics = inputs[count + 1];
  // The weights of a row of -inf must come out as zeros, not as exp(-inf + inf).
  if (forward.biased) statistics = b.where(b.equal(statistics, -kInfinity), 0.0, statistics);
  operands.insert(operands.end(), {with_aligned_rows(b, inputs[count]), statistics,
                                   with_aligned_rows(b, inputs[count + 2])});
  Values gradients =
      b.emit_all(AttentionGrad{plain_form(forward), op.with_bias_gradient}, operands);
  if (hidden_rows) {
    operands[0] = with_aligned_rows(b, inputs[0]);
    operands.insert(operands.end(), {hidden_rows, Value{}});
    if (forward.masked) operands.push_back(inputs[Attention::kMaskInput]);
    complete_hidden_rows(b, forward, operands, gradients);
  }
  for (size_t i = 0; i < 3; ++i) gradients[i] = b.slice(gradients[i], 3, 0, b.shape(inputs[i])[3]);
  if (op.with_bias_gradient) {
    gradients.back() = b.cast(gradients.back(), b.dtype(inputs[Attention::kBiasInput]));
  }
  return gradients;
}

Value without_future(Builder& b, Value scores) {
  const Shape square = {b.shape(scores)[2], b.shape(scores)[3]};
  return b.where(b.less(b.iota(square, 0), b.iota(square, 1)), -kInfinity, scores);
}

}  // namespace netlap
