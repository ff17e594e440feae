#include "graph/passes/recognize_attention.h"

#include <algorithm>
#include <cmath>

#include "graph/passes/match.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// A score this low gets no weight beside an ordinary one. It is FP16's lowest number.
constexpr double kHidden = -65504;

/// One term of the bias: `factor * value`, or `factor` where the boolean `value` is `when`.
struct BiasTerm {
  Value value;
  double factor = 1;
  std::optional<bool> when;
};

/// `scale * product + terms`.
struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  std::vector<BiasTerm> terms;
};

const Node* bare_product(const Builder& b, Value value) {
  const auto* op = b.producer(value).as<MatMul>();
  return op && op->epilogue.empty() ? &b.producer(value) : nullptr;
}

/// Looks through a Reshape that only regroups the axes before the last two.
Value same_matrices(const Builder& b, Value value) {
  const Node& node = b.producer(value);
  if (!node.as<Reshape>()) return value;
  const Shape& from = b.shape(node.input(0));
  const Shape& to = b.shape(value);
  const bool kept =
      from.size() >= 2 && to.size() >= 2 && std::equal(to.end() - 2, to.end(), from.end() - 2);
  return kept ? node.input(0) : value;
}

/// Goes on from `outer`, of which `value` stands where the product will.
std::optional<Scores> find_scores(const Rewriter& b, Value value, Scores outer, int depth = 5) {
  if (depth == 0 || b.uses(value) > 1) return std::nullopt;
  const Scaled scaled = without_factors(b, without_casts(b, same_matrices(b, value)));
  outer.scale *= scaled.factor;
  if (scaled.value != value) return find_scores(b, scaled.value, outer, depth - 1);
  outer.product = bare_product(b, value);
  if (outer.product) return outer;

  const auto with = [&](Value rest, const BiasTerm& term) {
    Scores inner = outer;
    inner.terms.push_back(term);
    return find_scores(b, rest, inner, depth - 1);
  };
  if (const Node* sum = applying(b, Fn::Add, value)) {
    const auto found = with(sum->input(0), {sum->input(1), outer.scale});
    return found ? found : with(sum->input(1), {sum->input(0), outer.scale});
  }
  const Node* choice = applying(b, Fn::Where, value);
  for (size_t side = 1; choice && side <= 2; ++side) {
    // Adding the filler is as good as putting it in the score's place only if it swamps the score.
    const double filler = outer.scale * b.scalar_value(choice->input(side)).value_or(0);
    if (filler <= -1e9 || (filler <= kHidden && b.dtype(value) == DType::F16)) {
      return with(choice->input(3 - side), {choice->input(0), filler, side == 1});
    }
  }
  return std::nullopt;
}

/// Looks through `where(x != x, 0, x)`, which exporters add for rows in which all is masked.
Value without_nan_guard(const Builder& b, Value value) {
  const Node* choice = applying(b, Fn::Where, value);
  const Node* negation = choice ? applying(b, Fn::Xor, choice->input(0)) : nullptr;
  const Node* test = negation ? applying(b, Fn::Equal, negation->input(0)) : nullptr;
  const bool guards = test && b.scalar_value(negation->input(1)) == 1 &&
                      b.scalar_value(choice->input(1)) == 0 &&
                      test->inputs == Values(2, choice->input(2));
  return guards ? choice->input(2) : value;
}

/// The last two axes swapped. PyTorch's exporter flattens the heads around its own swap, which
/// would force a copy.
Value swapped(Builder& b, Value x) {
  const Value inner = b.producer(same_matrices(b, x)).as<Transpose>() ? same_matrices(b, x) : x;
  return b.swap_axes(inner, b.rank(inner) - 2, b.rank(inner) - 1);
}

/// Gives matrices the two leading axes of Attention.
Value by_head(Builder& b, Value x, const Shape& result) {
  const int64_t heads = result[result.size() - 3];
  const int64_t batch = element_count({result.begin(), result.end() - 3});
  return b.reshape(x, {batch, heads, b.shape(x)[b.rank(x) - 2], b.shape(x).back()});
}

Value sum_of(Builder& b, const std::vector<BiasTerm>& terms, const TensorType& result) {
  Value sum;
  for (const auto& [value, factor, when] : terms) {
    const Value x = by_head(b, value, result.shape);
    const Value number = b.scalar(factor, result.dtype);
    const Value term = !when   ? b.mul(b.cast(x, result.dtype), number)
                       : *when ? b.where(x, number, 0.0)
                               : b.where(x, 0.0, number);
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

/// Makes the bias part of `op`, as a flag if it can. Returns the operand if one is needed.
Value take_bias(Builder& b, Attention& op, Value bias) {
  const int64_t queries = b.shape(bias)[2];
  const int64_t keys = b.shape(bias)[3];
  const Value small = b.unbroadcast(bias);
  const Shape shape = b.shape(small);
  if (const std::optional<Tensor> known = b.constant_value(small)) {
    const std::vector<float> values = known->to_vector<float>();
    if (std::ranges::count(values, 0.0F) == std::ssize(values)) return {};
    op.causal = shape[2] == queries && shape[3] == keys;
    for (int64_t i = 0; op.causal && i < std::ssize(values); ++i) {
      op.causal = i % keys <= i / keys % queries ? values[i] == 0 : values[i] <= kHidden;
    }
    if (op.causal) return {};
  }
  op.biased = true;
  return b.broadcast(small, {shape[0], shape[1], queries, keys});
}

std::optional<Values> recognize(Rewriter& b, const Node& node) {
  const TensorType& result = node.types[0];
  if (!node.as<MatMul>() || node.inputs.size() != 2 || result.rank() < 3 ||
      b.uses(node.input(0)) > 1) {
    return std::nullopt;
  }
  const Value weights = without_casts(b, without_nan_guard(b, without_casts(b, node.input(0))));
  const Node& softmax = b.producer(weights);
  const auto* kind = softmax.as<Softmax>();
  if (!kind || kind->log || kind->axis != result.rank() - 1) return std::nullopt;
  const std::optional<Scores> scores = find_scores(b, softmax.input(0), {});
  if (!scores) return std::nullopt;
  const Scaled q = without_factors(b, scores->product->input(0));
  const Scaled k = without_factors(b, scores->product->input(1));
  const Value v = node.input(1);
  Attention op{.scale = scores->scale * q.factor * k.factor};
  // A matrix that all heads share is a layer's weight, not keys or values.
  const bool one_head = element_count({result.shape.begin(), result.shape.end() - 2}) == 1;
  if (((b.rank(k.value) == 2 || b.rank(v) == 2) && !one_head) || !std::isfinite(op.scale) ||
      op.scale <= 0) {
    return std::nullopt;
  }

  Values operands = {q.value, k.value, v};
  for (const BiasTerm& term : scores->terms) operands.push_back(term.value);
  absorb_between(b, node.input(0), operands);
  b.absorb(softmax);
  operands = {q.value, swapped(b, k.value), v};
  for (Value& x : operands) x = b.cast(by_head(b, x, result.shape), result.dtype);
  if (const Value sum = sum_of(b, scores->terms, result)) {
    if (const Value bias = take_bias(b, op, sum)) operands.push_back(bias);
  }
  return Values{b.reshape(b.emit(op, operands), result.shape)};
}

}  // namespace

bool recognize_attention(Graph& graph) {
  return graph.count<Softmax>() > 0 && rewrite(graph, recognize);
}

}  // namespace netlap
