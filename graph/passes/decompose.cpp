#include "graph/passes/decompose.h"

#include "graph/rewrite.h"
#include "ops/norm.h"
#include "ops/views.h"

namespace netlap {
namespace {

struct Moments {
  Value mean;
  Value variance;
};

Moments moments_of(Builder& b, const Norm& op, Value x) {
  const Value wide = b.widen(x);
  const Shape small = reduced_shape(b.shape(x), op.axes);
  const auto mean_square = [&](Value value) { return b.mean(b.mul(value, value), op.axes); };
  if (!op.centered) return {b.full({b.dtype(wide), small}, 0), mean_square(wide)};
  if (wide == x || op.axes.size() <= 1) {
    const Value mean = b.mean(wide, op.axes);
    return {mean, mean_square(b.sub(wide, mean))};
  }
  // One pass over memory. Measuring from an element of the data keeps E[d²] - E[d]² from
  // cancelling, to well within the precision of a 16-bit input.
  const Value pivot = b.widen(b.emit(Slice{Shape(b.rank(x), 0), Shape(b.rank(x), 1), small}, {x}));
  const Value distance = b.sub(wide, pivot);
  const Value offset = b.mean(distance, op.axes);
  const Value variance = b.max(b.sub(mean_square(distance), b.mul(offset, offset)), 0.0);
  return {b.add(pivot, offset), variance};
}

Values spell_norm(Builder& b, const Norm& op, const Values& inputs) {
  const Value x = inputs[0];
  const Value scale = inputs[1];
  const auto [mean, variance] = moments_of(b, op, x);
  const Value inverse = b.div(1.0, b.sqrt(b.add(variance, op.epsilon)));
  const Value centered = b.sub(b.widen(x), mean);
  const bool is_small = reduced_shape(b.shape(scale), op.axes) == b.shape(scale);
  const Value scaled =
      is_small ? b.mul(centered, b.mul(inverse, scale)) : b.mul(b.mul(centered, inverse), scale);
  return {b.cast(b.add(scaled, inputs[2]), b.dtype(x)), mean, variance};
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
    if (const auto* norm = node.as<Norm>()) return spell_norm(b, *norm, node.inputs);
    if (const auto* softmax = node.as<Softmax>()) return spell_softmax(b, *softmax, node.input(0));
    return std::nullopt;
  });
}

}  // namespace netlap
