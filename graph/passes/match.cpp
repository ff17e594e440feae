#include "graph/passes/match.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/ir/leaves.h"

namespace netlap {
namespace {

// No pattern is longer, and the limits keep matching linear in the size of the graph.
constexpr int kLongestChain = 4;
constexpr size_t kLargestPattern = 32;

/// Zero, infinity and NaN cannot be moved through a formula without changing its result.
std::optional<double> factor_in(const Builder& b, Value value) {
  const std::optional<double> number = b.scalar_value(value);
  return number && std::isfinite(*number) && *number != 0 ? number : std::nullopt;
}

/// A cast to or from 8 bits is a quantisation, which no pattern may ignore.
bool holds_reals(DType dtype) { return is_float(dtype) && !is_8_bit_float(dtype); }

}  // namespace

const Node* applying(const Builder& b, Fn fn, Value value) {
  const auto* op = b.producer(value).as<Pointwise>();
  return op != nullptr && op->fn == fn ? &b.producer(value) : nullptr;
}

Scaled without_factors(const Builder& b, Value value) {
  Scaled scaled{value};
  for (int i = 0; i < kLongestChain && is_float(b.dtype(value)); ++i) {
    const Node* product = applying(b, Fn::Mul, scaled.value);
    const Node* node = product ? product : applying(b, Fn::Div, scaled.value);
    if (!node) break;
    if (const auto right = factor_in(b, node->input(1))) {
      scaled = {node->input(0), product ? scaled.factor * *right : scaled.factor / *right};
    } else if (const auto left = factor_in(b, node->input(0)); left && product) {
      scaled = {node->input(1), scaled.factor * *left};
    }
  }
  return scaled;
}

Value without_casts(const Builder& b, Value value) {
  for (int i = 0; i < kLongestChain; ++i) {
    const Node* cast = applying(b, Fn::Cast, value);
    if (cast && holds_reals(b.dtype(value)) && holds_reals(b.dtype(cast->input(0))))
      value = cast->input(0);
  }
  return value;
}

void absorb_between(Rewriter& b, Value result, const Values& operands) {
  std::set<int, std::greater<>> between;
  for (Values open = {result}; !open.empty() && between.size() < kLargestPattern;) {
    const Value value = open.back();
    open.pop_back();
    const Values& inputs = b.producer(value).inputs;
    const bool outside =
        inputs.empty() || b.is_constant(value) || std::ranges::count(operands, value) > 0;
    if (!outside && between.insert(value.node).second) {
      open.insert(open.end(), inputs.begin(), inputs.end());
    }
  }
  for (const int node : between) b.absorb(b.graph().nodes[node]);
}

bool is_trained(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<Variable>() && node.as<Variable>()->trainable;
  });
}

}  // namespace netlap
