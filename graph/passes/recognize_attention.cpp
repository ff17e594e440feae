#include "graph/passes/recognize_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "graph/passes/match.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// A score this low gets no weight beside an ordinary one. It is FP16's lowest number.
constexpr double kHidden = -65504;

/// One step between the product and the softmax.
struct Step {
  enum class Kind : uint8_t {
    Add,          ///< adds `number * value`
    FillWhere,    ///< puts `number` in a score's place where the boolean `value` is true
    FillUnless,   ///< or where it is false
    ZeroRowWhere  ///< zeroes the weights of a row, which is to hide it from a safe softmax
  };
  Kind kind;
  Value value;
  double number = 1;
};

/// `scale * product`, after the steps. They are listed from the softmax backwards.
struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  std::vector<Step> steps;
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

  const auto with = [&](Value rest, const Step& step) {
    Scores inner = outer;
    inner.steps.push_back(step);
    return find_scores(b, rest, inner, depth - 1);
  };
  if (const Node* sum = applying(b, Fn::Add, value)) {
    const auto found = with(sum->input(0), {Step::Kind::Add, sum->input(1), outer.scale});
    return found ? found : with(sum->input(1), {Step::Kind::Add, sum->input(0), outer.scale});
  }
  const Node* choice = applying(b, Fn::Where, value);
  for (size_t side = 1; choice && side <= 2; ++side) {
    // Fused kernels can only add, which equals filling only if the filler absorbs the score.
    const double filler = outer.scale * b.scalar_value(choice->input(side)).value_or(0);
    if (filler <= -1e9 || (filler <= kHidden && b.dtype(value) == DType::F16)) {
      const auto kind = side == 1 ? Step::Kind::FillWhere : Step::Kind::FillUnless;
      return with(choice->input(3 - side), {kind, choice->input(0), filler});
    }
  }
  return std::nullopt;
}

/// The weights of a softmax, before any guard that replaces the NaNs of fully hidden rows by zeros.
struct Weights {
  Value value;
  bool guarded = false;
  Value zeroed_rows;  ///< the guard's condition, if it is other than a test for NaN
};

/// PyTorch's exporters write `where(x != x, 0, x)`. ONNX's Attention operator has a condition for
/// each row instead.
Weights without_guard(const Builder& b, Value value) {
  const Node* choice = applying(b, Fn::Where, value);
  if (!choice || b.scalar_value(choice->input(1)) != 0) return {value};
  const Value condition = choice->input(0);
  const Value inner = choice->input(2);
  const Node* negation = applying(b, Fn::Xor, condition);
  const Node* test = negation ? applying(b, Fn::Equal, negation->input(0)) : nullptr;
  if (test && b.scalar_value(negation->input(1)) == 1 && test->inputs == Values(2, inner)) {
    return {inner, true};
  }
  if (b.shape(b.unbroadcast(condition)).back() == 1) return {inner, true, condition};
  return {value};
}

/// The weights before dropout.
struct Undropped {
  Value value;
  Value keep;  ///< null if there is no dropout
  double kept_scale = 1;
};

Undropped without_dropout(const Builder& b, Value value) {
  const Node* choice = applying(b, Fn::Where, value);
  if (!choice || b.scalar_value(choice->input(2)) != 0) return {value};
  const Scaled kept = without_factors(b, choice->input(1));
  if (kept.factor <= 1) return {value};
  return {without_casts(b, kept.value), choice->input(0), kept.factor};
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

/// The steps in the terms of Attention, with no axis along which they merely repeat.
struct Masking {
  Value bias;  ///< what the steps make of a product of zero
  Value mask;  ///< where they discard the product; null if nowhere
};

Masking masking_of(Builder& b, const std::vector<Step>& steps, const TensorType& result) {
  const DType dtype = widened(result.dtype);
  Value bias = b.full({dtype, {1, 1, 1, 1}}, 0);
  Value mask;
  for (const auto& [kind, value, number] : std::views::reverse(steps)) {
    Value x = b.unbroadcast(by_head(b, value, result.shape));
    if (kind == Step::Kind::Add) {
      bias = b.add(bias, b.mul(b.cast(x, dtype), number));
      continue;
    }
    if (kind == Step::Kind::FillUnless) x = b.logical_not(x);
    bias = b.where(x, number, bias);
    if (kind != Step::Kind::ZeroRowWhere) mask = mask ? b.apply(Fn::Or, {mask, x}) : x;
  }
  return {b.unbroadcast(bias), mask ? b.unbroadcast(mask) : mask};
}

/// Makes the masking part of `op`, as a flag if it can, and else as further operands.
void attach(Builder& b, const Masking& masking, bool guarded, Attention& op, Values& operands) {
  const int64_t queries = b.shape(operands[0])[2];
  const int64_t keys = b.shape(operands[1])[2];
  if (const std::optional<Tensor> known = b.constant_value(masking.bias)) {
    const std::vector<float> values = known->to_vector<float>();
    if (std::ranges::count(values, 0.0F) == std::ssize(values)) return;
    op.causal = b.shape(masking.bias)[2] == queries && b.shape(masking.bias)[3] == keys;
    for (int64_t i = 0; op.causal && i < std::ssize(values); ++i) {
      op.causal = i % keys <= i / keys % queries ? values[i] == 0 : values[i] <= kHidden;
    }
    if (op.causal) return;
  }
  op.biased = true;
  op.safe = guarded;
  operands.push_back(masking.bias);
  op.masked = bool(masking.mask);
  if (op.masked) operands.push_back(masking.mask);
}

std::optional<Values> recognize(Rewriter& b, const Node& node) {
  const TensorType& result = node.types[0];
  if (!node.as<MatMul>() || node.inputs.size() != 2 || result.rank() < 3 ||
      b.uses(node.input(0)) > 1) {
    return std::nullopt;
  }
  const Undropped undropped = without_dropout(b, without_casts(b, node.input(0)));
  const Weights weights = without_guard(b, undropped.value);
  const Node& softmax = b.producer(without_casts(b, weights.value));
  const auto* kind = softmax.as<Softmax>();
  if (!kind || kind->log || kind->axis != result.rank() - 1) return std::nullopt;
  Scores last;
  if (weights.zeroed_rows) {
    last.steps.push_back(
        {Step::Kind::ZeroRowWhere, weights.zeroed_rows, -std::numeric_limits<double>::infinity()});
  }
  const std::optional<Scores> scores = find_scores(b, softmax.input(0), last);
  if (!scores) return std::nullopt;
  const Scaled q = without_factors(b, scores->product->input(0));
  const Scaled k = without_factors(b, scores->product->input(1));
  const Value v = node.input(1);
  Attention op{.scale = scores->scale * q.factor * k.factor,
               .dropout = bool(undropped.keep),
               .kept_scale = undropped.kept_scale};
  // A matrix that all heads share is a layer's weight, not keys or values.
  const bool one_head = element_count({result.shape.begin(), result.shape.end() - 2}) == 1;
  if (((b.rank(k.value) == 2 || b.rank(v) == 2) && !one_head) || !std::isfinite(op.scale) ||
      op.scale <= 0) {
    return std::nullopt;
  }

  Values operands = {q.value, k.value, v};
  for (const Step& step : scores->steps) operands.push_back(step.value);
  if (op.dropout) operands.push_back(undropped.keep);
  absorb_between(b, node.input(0), operands);
  b.absorb(softmax);
  operands = {q.value, swapped(b, k.value), v};
  for (Value& x : operands) x = b.cast(by_head(b, x, result.shape), result.dtype);
  attach(b, masking_of(b, scores->steps, result), weights.guarded, op, operands);
  if (op.dropout) operands.push_back(by_head(b, undropped.keep, result.shape));
  return Values{b.reshape(b.emit(op, operands), result.shape)};
}

}  // namespace

bool recognize_attention(Graph& graph) {
  return graph.count<Softmax>() > 0 && rewrite(graph, recognize);
}

}  // namespace netlap
