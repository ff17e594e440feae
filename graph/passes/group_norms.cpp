#include "graph/passes/group_norms.h"

#include <algorithm>

#include "graph/ir/rewrite.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

Axes axes_after_channels(int64_t rank) {
  const Axes all = all_axes(rank);
  return {all.begin() + 2, all.end()};
}

std::optional<Values> recognize(Rewriter& b, const Node& node) {
  const auto* norm = node.as<Norm>();
  if (!norm || !b.producer(node.input(0)).as<Reshape>()) return std::nullopt;
  const Value x = b.producer(node.input(0)).input(0);
  const Shape& shape = b.shape(x);
  const Shape& grouped = node.types[0].shape;
  if (shape.size() < 3 || grouped.size() < 3 || b.type(x).count() == 0 || norm->group > 1 ||
      norm->axes != axes_after_channels(std::ssize(grouped)) || grouped[0] != shape[0] ||
      shape[1] % grouped[1] != 0) {
    return std::nullopt;
  }
  const int64_t groups = grouped[1];
  const int64_t group = shape[1] / groups;
  const auto is_per_channel = [&](Value operand) {
    const Shape& sizes = b.shape(operand);
    const bool varies_in_group = grouped[2] == group && sizes[2] == group;
    return element_count(sizes) == sizes[1] * (varies_in_group ? group : 1);
  };
  if (!is_per_channel(node.input(1)) || !is_per_channel(node.input(2))) return std::nullopt;

  const auto per_channel = [&](Value operand) {
    // PyTorch exports a scale of ones and a bias of zeros, and applies the real ones afterwards.
    if (const std::optional<double> number = b.uniform_value(operand)) {
      return b.full({b.dtype(operand), Shape(shape.size(), 1)}, *number);
    }
    const Value rows = b.reshape(operand, {b.shape(operand)[1], b.shape(operand)[2]});
    Shape channels(shape.size(), 1);
    channels[1] = shape[1];
    return b.reshape(b.broadcast(rows, {groups, group}), channels);
  };
  Values results =
      b.emit_all(Norm{axes_after_channels(b.rank(x)), norm->epsilon, norm->centered, group},
                 {x, per_channel(node.input(1)), per_channel(node.input(2))});
  for (size_t i = 0; i < results.size(); ++i) {
    const Value distinct = i == 0 ? results[i] : b.slice(results[i], 1, 0, groups, group);
    results[i] = b.reshape(distinct, node.types[i].shape);
  }
  return results;
}

}  // namespace

bool recognize_group_norms(Graph& graph) {
  const auto may_match = [&](const Node& node) {
    return node.as<Norm>() && graph.producer(node.input(0)).as<Reshape>();
  };
  return std::ranges::any_of(graph.nodes, may_match) && rewrite(graph, recognize);
}

Value sum_in_groups(Builder& b, Value x, int64_t group) {
  if (group == 1) return x;
  Shape split = b.shape(x);
  split[1] /= group;
  split.insert(split.begin() + 2, group);
  return b.reshape(b.broadcast(b.sum(b.reshape(x, split), {2}), split), b.shape(x));
}

}  // namespace netlap
