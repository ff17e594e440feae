#include "graph/passes/expand_attention.h"

#include <limits>

#include "graph/ir/rewrite.h"
#include "graph/passes/fused_attention.h"

namespace netlap {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value transposed(Builder& b, Value x) { return b.swap_axes(x, 2, 3); }

Value unless_masked(Builder& b, const Attention& op, const Values& in, Value x) {
  return op.masked ? b.where(in[Attention::kMaskInput], 0.0, x) : x;
}

Value dropped_out(Builder& b, const Attention& op, const Values& in, Value x) {
  return op.dropout ? b.where(in[op.keep_input()], b.mul(x, op.kept_scale), 0.0) : x;
}

/// In the widened type. A 16-bit q is scaled first, since the bare product could overflow.
Value scores(Builder& b, const Attention& op, const Values& in) {
  const Value product = b.widen(b.matmul(b.mul(in[0], op.scale), transposed(b, in[1])));
  Value result = unless_masked(b, op, in, product);
  if (op.biased) result = b.add(result, b.widen(in[Attention::kBiasInput]));
  return op.causal ? without_future(b, result) : result;
}

struct SoftmaxParts {
  Value peak;
  Value total;
  Value weights;
};

SoftmaxParts softmax(Builder& b, const Attention& op, const Values& in) {
  const Value all = scores(b, op, in);
  Value peak = b.reduce(Fn::Max, all, {3});
  if (op.biased && op.safe) peak = b.where(b.equal(peak, -kInfinity), 0.0, peak);
  const Value powers = b.exp(b.sub(all, peak));
  // The peak alone adds 1, so this only lifts the sum of a row in which all is -inf.
  const Value total = b.max(b.sum(powers, {3}), 1.0);
  return {peak, total, b.div(powers, total)};
}

Values spelled_forward(Builder& b, const Attention& op, const Values& in) {
  const auto [peak, total, weights] = softmax(b, op, in);
  Values results = {b.matmul(b.cast(dropped_out(b, op, in, weights), b.dtype(in[2])), in[2])};
  if (op.with_statistics) results.push_back(b.add(peak, b.log(total)));
  return results;
}

Values spelled_backward(Builder& b, const AttentionGrad& op, const Values& in) {
  const DType dtype = b.dtype(in[0]);
  const size_t count = op.attention.input_count();
  const Value y = in[count];
  const Value dy = in[count + 2];
  // Not from the statistics: beside a peak of -1e9, the logarithm of the total is rounded away.
  const Value weights = softmax(b, op.attention, in).weights;
  const Value dweights =
      dropped_out(b, op.attention, in, b.widen(b.matmul(dy, transposed(b, in[2]))));
  const Value kept = b.cast(dropped_out(b, op.attention, in, weights), dtype);
  const Value average = b.sum(b.mul(b.widen(dy), b.widen(y)), {3});
  const Value dscores = b.mul(weights, b.sub(dweights, average));
  const Value dproduct =
      b.cast(b.mul(unless_masked(b, op.attention, in, dscores), op.attention.scale), dtype);
  Values results = {b.matmul(dproduct, in[1]), b.matmul(transposed(b, dproduct), in[0]),
                    b.matmul(transposed(b, kept), dy)};
  if (op.with_bias_gradient) results.push_back(b.cast(dscores, b.dtype(in[Attention::kBiasInput])));
  return results;
}

}  // namespace

bool expand_attention(Graph& graph, const std::function<bool(const Call&)>& is_fused) {
  if (graph.count<Attention>() + graph.count<AttentionGrad>() == 0) return false;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Values& in = node.inputs;
    const auto* gradient = node.as<AttentionGrad>();
    const Attention* forward = gradient ? &gradient->attention : node.as<Attention>();
    if (!forward) return std::nullopt;
    for (const BiasRows rows : {BiasRows::Aligned, BiasRows::Dense}) {
      const auto fuses = [&](const auto& op) {
        return is_fused && is_fused(fused_call(op, b.graph().types(in), rows));
      };
      // A fused gradient needs the statistics of a fused forward pass.
      if (!fuses(*forward)) continue;
      if (!gradient) return fused_forward(b, *forward, in, rows);
      if (fuses(*gradient)) return fused_backward(b, *gradient, in, rows);
    }
    return gradient ? spelled_backward(b, *gradient, in) : spelled_forward(b, *forward, in);
  });
}

}  // namespace netlap
