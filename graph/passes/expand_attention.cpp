#include "graph/passes/expand_attention.h"

#include <limits>

#include "ops/attention.h"

namespace netlap {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value transposed(Builder& b, Value x) { return b.swap_axes(x, 2, 3); }

/// In the widened type. A 16-bit q is scaled first, since the bare product could overflow.
Value scores(Builder& b, const Attention& op, const Values& in) {
  Value result = b.widen(b.matmul(b.mul(in[0], op.scale), transposed(b, in[1])));
  if (op.biased) result = b.add(result, b.widen(in[3]));
  if (!op.causal) return result;
  const Shape square = {b.shape(result)[2], b.shape(result)[3]};
  return b.where(b.less(b.iota(square, 0), b.iota(square, 1)), -kInfinity, result);
}

Values forward(Builder& b, const Attention& op, const Values& in) {
  const Value all = scores(b, op, in);
  Value peak = b.reduce(Fn::Max, all, {3});
  if (op.biased) peak = b.where(b.equal(peak, -kInfinity), 0.0, peak);
  const Value weights = b.exp(b.sub(all, peak));
  // The peak alone adds 1, so this only lifts the sum of a row in which all is masked.
  const Value total = b.max(b.sum(weights, {3}), 1.0);
  Values results = {b.matmul(b.cast(b.div(weights, total), b.dtype(in[2])), in[2])};
  if (op.with_statistics) results.push_back(b.add(peak, b.log(total)));
  return results;
}

Values backward(Builder& b, const AttentionGrad& op, const Values& in) {
  const DType dtype = b.dtype(in[0]);
  const size_t count = op.attention.input_count();
  const Value y = in[count];
  const Value statistics = in[count + 1];
  const Value dy = in[count + 2];
  const Value weights = b.exp(b.sub(scores(b, op.attention, in), statistics));
  const Value dweights = b.widen(b.matmul(dy, transposed(b, in[2])));
  const Value average = b.sum(b.mul(b.widen(dy), b.widen(y)), {3});
  const Value dscores = b.mul(weights, b.sub(dweights, average));
  const Value scaled = b.cast(b.mul(dscores, op.attention.scale), dtype);
  Values results = {b.matmul(scaled, in[1]), b.matmul(transposed(b, scaled), in[0]),
                    b.matmul(transposed(b, b.cast(weights, dtype)), dy)};
  if (op.with_bias_gradient) results.push_back(b.cast(dscores, dtype));
  return results;
}

}  // namespace

std::optional<Values> expand_attention(Rewriter& b, const Node& node) {
  if (const auto* op = node.as<Attention>()) return forward(b, *op, node.inputs);
  if (const auto* op = node.as<AttentionGrad>()) return backward(b, *op, node.inputs);
  return std::nullopt;
}

}  // namespace netlap
