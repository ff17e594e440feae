#include "graph/autodiff/gradients.h"

#include <algorithm>
#include <array>
#include <set>

#include "graph/autodiff/rules.h"
#include "graph/passes/match.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::array<GradientRule, 5> kRules = {pointwise_gradients, movement_gradients,
                                                reduction_gradients, product_gradients,
                                                sequence_gradients};

Values apply_rule(const Backward& at) {
  for (const GradientRule rule : kRules) {
    if (std::optional<Values> found = rule(at)) return *std::move(found);
  }
  fail("{}: cannot train through it, since {} has no gradient", at.node.origin.label(),
       to_string(at.node.op));
}

/// For each node up to `last`, whether a chain of floats leads to it from a source.
std::vector<bool> find_dependents(const Graph& graph, const Values& sources, int last) {
  std::vector<bool> depends(graph.size());
  for (const Value source : sources) depends[source.node] = true;
  const auto carries = [&](Value x) { return depends[x.node] && is_float(graph.type(x).dtype); };
  for (int i = 0; i <= last; ++i) {
    if (std::ranges::any_of(graph.nodes[i].inputs, carries)) depends[i] = true;
  }
  return depends;
}

/// The residual stream of a post-norm transformer: the values on the way from one layer norm,
/// through a sum, to the next.
std::set<Value> find_post_norm_stream(const Builder& b) {
  const auto is_layer_norm = [](const Node& node) {
    const auto* norm = node.as<Norm>();
    return norm && norm->axes == Axes{node.types[0].rank() - 1};
  };
  std::set<Value> stream;
  for (const Node& node : b.graph().nodes) {
    const Node* sum = is_layer_norm(node) ? applying(b, Fn::Add, node.input(0)) : nullptr;
    if (!sum) continue;
    for (const Value term : sum->inputs) {
      Values way = {node.input(0), term};
      while (const Node* cast = applying(b, Fn::Cast, way.back())) way.push_back(cast->input(0));
      if (is_layer_norm(b.producer(way.back()))) stream.insert(way.begin(), way.end());
    }
  }
  return stream;
}

/// Undoes broadcasting and widening. Sums are taken in the widened type.
Value fitted(Builder& b, Value gradient, const TensorType& type) {
  Axes repeated;
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    if (b.shape(gradient)[axis] != type.shape[axis]) repeated.push_back(axis);
  }
  return b.cast(repeated.empty() ? gradient : b.sum(b.widen(gradient), repeated), type.dtype);
}

/// The gradient of a lookup adds a few rows to zeros. It adds them to the other term instead, which
/// saves two passes over a table that something else reads too, as a tied embedding is.
Value accumulated(Builder& b, Value total, Value part) {
  if (!total) return part;
  for (const auto& [rows, rest] : {std::pair(part, total), std::pair(total, part)}) {
    const Node& maker = b.producer(rows);
    const auto* op = maker.as<Scatter>();
    if (op && op->combine == Fn::Add && b.scalar_value(maker.input(0)) == 0) {
      return b.emit(*op, {rest, maker.input(1), maker.input(2)});
    }
  }
  return b.add(total, part);
}

}  // namespace

Values add_gradients(Builder& b, Value y, Value dy, const Values& sources) {
  expect_type("the gradient", b.type(dy), b.type(y));
  const std::vector<bool> depends = find_dependents(b.graph(), sources, y.node);
  const std::set<Value> stream = find_post_norm_stream(b);
  ValueMap<Value> gradients;
  gradients[y] = dy;
  for (int i = y.node; i >= 0; --i) {
    const Node& node = b.graph().nodes[i];
    if (!depends[i] || node.inputs.empty()) continue;
    Backward at{b, node, b.graph().results(i)};
    at.gradients = gradients.at(at.results);
    if (std::ranges::none_of(at.gradients, [](Value g) { return bool(g); })) continue;
    for (const Value x : node.inputs) at.wanted.push_back(depends[x.node] && is_float(b.dtype(x)));
    b.set_origin(node.origin.in_phase(Phase::Backward));
    const Values found = apply_rule(at);
    for (size_t k = 0; k < found.size(); ++k) {
      if (!found[k] || !at.wanted[k]) continue;
      TensorType type = b.type(at.x(k));
      if (stream.contains(at.x(k))) type.dtype = widened(type.dtype);
      Value& total = gradients[at.x(k)];
      total = accumulated(b, total, fitted(b, found[k], type));
    }
  }
  Values results = gradients.at(sources);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k]) results[k] = b.full(b.type(sources[k]), 0);
  }
  return results;
}

Value where_positive(Builder& b, Value x, Value dy) { return b.where(b.less(0.0, x), dy, 0.0); }

Value flipped(Builder& b, Value x, int64_t axis) {
  const int64_t size = b.shape(x)[axis];
  return b.slice(x, axis, size - 1, size, -1);
}

}  // namespace netlap
