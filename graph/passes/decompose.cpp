#include "graph/passes/decompose.h"

#include "graph/ir/quantized.h"
#include "graph/ir/rewrite.h"
#include "graph/passes/conv_norm.h"
#include "graph/passes/group_norms.h"
#include "graph/passes/match.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/quantize.h"

namespace netlap {
namespace {

struct Moments {
  Value mean;
  Value variance;
};

/// Whether x has 16 bits, or only scales and selects such values, as a PReLU with FP32 slopes does.
/// Other work in FP32 could move the mean far from zero and still keep the small differences.
bool comes_from_16_bits(const Builder& b, Value x, int depth = 4) {
  if (is_16_bit_float(b.dtype(x))) return true;
  if (depth == 0) return false;
  const Node& node = b.producer(x);
  const auto comes = [&](size_t i) { return comes_from_16_bits(b, node.input(i), depth - 1); };
  if (applying(b, Fn::Cast, x)) return comes(0);
  if (applying(b, Fn::Mul, x)) return comes(0) || comes(1);
  return applying(b, Fn::Where, x) && comes(1) && comes(2);
}

/// A layer norm's rows stay in registers, so that a second pass over them is free.
bool is_layer_norm(const Norm& op, const Shape& scale) {
  const bool has_channels = op.group > 1 || (scale.size() > 2 && scale[1] > 1);
  return op.axes.size() <= 1 && (!has_channels || op.axes == Axes{1});
}

Moments moments_of(Builder& b, const Norm& op, Value x, Value scale) {
  const Value wide = b.widen(x);
  const Shape small = reduced_shape(b.shape(x), op.axes);
  const auto mean_of = [&](Value value) {
    return b.div(sum_in_groups(b, b.mean(value, op.axes), op.group), static_cast<double>(op.group));
  };
  const auto mean_square = [&](Value value) { return mean_of(b.mul(value, value)); };
  if (!op.centered) return {b.full({b.dtype(wide), small}, 0), mean_square(wide)};
  const Value mean = mean_of(wide);
  if (is_layer_norm(op, b.shape(scale)) || !comes_from_16_bits(b, x))
    return {mean, mean_square(b.sub(wide, mean))};
  // One pass over memory, whose sums a product's kernel can take as it writes x. In FP32 they lose
  // less to cancellation than a 16-bit x has lost to rounding.
  return {mean, b.max(b.sub(mean_square(wide), b.mul(mean, mean)), 0.0)};
}

Values spell_norm(Builder& b, const Norm& op, const Values& inputs, Moments moments) {
  const Value x = inputs[0];
  const Value scale = inputs[1];
  const auto [mean, variance] = moments;
  const Value inverse = b.div(1.0, b.sqrt(b.add(variance, op.epsilon)));
  const Value centered = b.sub(b.widen(x), mean);
  const bool is_small = reduced_shape(b.shape(scale), op.axes) == b.shape(scale);
  const Value scaled =
      is_small ? b.mul(centered, b.mul(inverse, scale)) : b.mul(b.mul(centered, inverse), scale);
  return {b.cast(b.add(scaled, inputs[2]), b.dtype(x)), mean, variance};
}

Values spell_conv_norm(Builder& b, const ConvNorm& op, const Node& node) {
  const Value x = node.input(0);
  const ConvMoments moments(b, x, node.input(1), op.blocks);
  const Shape& small = node.types[1].shape;
  const Moments shaped{b.reshape(moments.mean, small), b.reshape(moments.variance, small)};
  const Value y = b.emit(Conv{Window::plain(b.rank(x) - 2)}, {x, node.input(1)});
  return spell_norm(b, op.norm(b.rank(x)), {y, node.input(2), node.input(3)}, shaped);
}

Values spell_softmax(Builder& b, const Softmax& op, Value x) {
  const Value wide = b.widen(x);
  const Value shifted = b.sub(wide, b.reduce(Fn::Max, wide, {op.axis}));
  const Value powers = b.exp(shifted);
  const Value total = b.sum(powers, {op.axis});
  const Value y = op.log ? b.sub(shifted, b.log(total)) : b.mul(powers, b.div(1.0, total));
  return {b.cast(y, b.dtype(x))};
}

}  // namespace

bool decompose(Graph& graph) {
  return rewrite(graph, [](Rewriter& b, const Node& node) -> std::optional<Values> {
    if (const auto* norm = node.as<Norm>()) {
      return spell_norm(b, *norm, node.inputs, moments_of(b, *norm, node.input(0), node.input(1)));
    }
    if (const auto* norm = node.as<ConvNorm>()) return spell_conv_norm(b, *norm, node);
    if (const auto* softmax = node.as<Softmax>()) return spell_softmax(b, *softmax, node.input(0));
    const Values& in = node.inputs;
    if (node.as<Quantize>()) return Values{spell_quantize(b, in[0], in[1], in[2])};
    if (const auto* op = node.as<Dequantize>()) {
      return Values{spell_dequantize(b, in[0], in[1], in[2], op->to)};
    }
    return std::nullopt;
  });
}

}  // namespace netlap
