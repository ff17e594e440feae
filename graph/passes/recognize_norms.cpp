#include "graph/passes/recognize_norms.h"

#include <cmath>

#include "graph/passes/match.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/reduce.h"

namespace netlap {
namespace {

struct Mean {
  Value of;
  Axes axes;

  bool operator==(const Mean&) const = default;
};

std::optional<Mean> as_mean(const Builder& b, Value value) {
  const Scaled total = without_factors(b, without_casts(b, b.unbroadcast(value)));
  const Node& node = b.producer(total.value);
  const auto* sum = node.as<Reduce>();
  if (!sum || sum->combine != Fn::Add) return std::nullopt;
  const auto count =
      static_cast<double>(element_count(permuted(b.shape(node.input(0)), sum->axes)));
  if (!(std::abs(total.factor * count - 1) < 1e-7)) return std::nullopt;
  return Mean{without_casts(b, node.input(0)), sum->axes};
}

/// What `value` is the square root of, or with `inverse` one over the square root of.
Value radicand(const Builder& b, Value value, bool inverse) {
  value = b.unbroadcast(value);
  if (const Node* root = applying(b, Fn::Sqrt, value); root && !inverse) return root->input(0);
  if (const Node* power = applying(b, Fn::Pow, value);
      power && b.scalar_value(power->input(1)) == (inverse ? -0.5 : 0.5)) {
    return power->input(0);
  }
  const Node* quotient = inverse ? applying(b, Fn::Div, value) : nullptr;
  const bool is_reciprocal = quotient && b.scalar_value(quotient->input(0)) == 1;
  return is_reciprocal ? radicand(b, quotient->input(1), false) : Value();
}

/// `deviation / sqrt(spread)`, if `spread` is the mean square of `deviation` and a little more.
std::optional<Values> standardize(Rewriter& b, const Node& node, Value deviation, Value spread) {
  const Node* sum = spread ? applying(b, Fn::Add, spread) : nullptr;
  if (!sum) return std::nullopt;
  const size_t number = b.scalar_value(sum->input(0)) ? 0 : 1;
  const auto epsilon = b.scalar_value(sum->input(number));
  const auto variance = as_mean(b, sum->input(1 - number));
  const Node* square = epsilon && variance ? applying(b, Fn::Mul, variance->of) : nullptr;
  if (!square || square->input(0) != square->input(1) ||
      without_casts(b, square->input(0)) != without_casts(b, deviation)) {
    return std::nullopt;
  }
  const Node* difference = applying(b, Fn::Sub, deviation);
  const bool centered =
      difference && as_mean(b, difference->input(1)) ==
                        Mean{without_casts(b, difference->input(0)), variance->axes};
  const Value x = centered ? difference->input(0) : deviation;
  absorb_between(b, b.emit(node.op, node.inputs), {x, without_casts(b, x)});
  const TensorType parameter{widened(b.dtype(x)), Shape(b.rank(x), 1)};
  return Values{b.emit(Norm{variance->axes, *epsilon, centered},
                       {x, b.full(parameter, 1), b.full(parameter, 0)})};
}

/// Makes `other` the scale (Mul) or the bias (Add) of a Norm that has none yet.
std::optional<Values> attach(Rewriter& b, Fn fn, Value y, Value other) {
  const Node* norm = y.output == 0 ? b.sole_producer<Norm>(y) : nullptr;
  const Value small = b.unbroadcast(other);
  if (!norm || small == other || b.uses({y.node, 1}) + b.uses({y.node, 2}) > 0 ||
      b.scalar_value(norm->input(2)) != 0 ||
      (fn == Fn::Mul && b.scalar_value(norm->input(1)) != 1)) {
    return std::nullopt;
  }
  b.absorb(*norm);
  Values inputs = norm->inputs;
  inputs[fn == Fn::Mul ? 1 : 2] = b.widen(small);
  return Values{b.emit(norm->op, inputs)};
}

std::optional<Values> recognize(Rewriter& b, const Node& node) {
  const auto* op = node.as<Pointwise>();
  if (!op) return std::nullopt;
  if (op->fn == Fn::Div)
    return standardize(b, node, node.input(0), radicand(b, node.input(1), false));
  std::optional<Values> found;
  for (size_t side = 0; side < 2 && (op->fn == Fn::Mul || op->fn == Fn::Add); ++side) {
    const Value x = node.input(side);
    const Value other = node.input(1 - side);
    if (!found && op->fn == Fn::Mul) found = standardize(b, node, x, radicand(b, other, true));
    if (!found) found = attach(b, op->fn, x, other);
  }
  return found;
}

}  // namespace

bool recognize_norms(Graph& graph) { return rewrite(graph, recognize); }

}  // namespace netlap
