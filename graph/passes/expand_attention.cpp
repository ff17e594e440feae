#include "graph/passes/expand_attention.h"

#include <limits>

#include "graph/ir/rewrite.h"
#include "ops/primitives/attention.h"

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
  // A row in which all is masked may have -inf here, and must get zero weights.
  const Value statistics = b.where(b.equal(in[count + 1], -kInfinity), 0.0, in[count + 1]);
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

/// The node with dense operands, since whether it can be served does not depend on their strides.
Call call_of(const Builder& b, const Node& node) {
  Call call{node.op};
  for (const Value input : node.inputs) call.inputs.push_back(View::row_major(b.type(input)));
  const Layouts layouts = node.op.layouts(call.inputs, node.types);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (layouts.copies[i]) call.inputs[i] = View::dense(b.type(node.input(i)), *layouts.copies[i]);
  }
  for (size_t i = 0; i < node.types.size(); ++i) {
    call.outputs.push_back(View::dense(node.types[i], layouts.outputs[i]));
  }
  return call;
}

}  // namespace

bool expand_attention(Graph& graph, const std::function<bool(const Call&)>& is_served) {
  if (graph.count<Attention>() + graph.count<AttentionGrad>() == 0) return false;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const auto* op = node.as<Attention>();
    const auto* gradient = node.as<AttentionGrad>();
    if ((!op && !gradient) || (is_served && is_served(call_of(b, node)))) return std::nullopt;
    return op ? forward(b, *op, node.inputs) : backward(b, *gradient, node.inputs);
  });
}

}  // namespace netlap
