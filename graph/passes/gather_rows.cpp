#include "graph/passes/gather_rows.h"

#include <algorithm>

#include "graph/ir/rewrite.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// Shorter rows would not fill the sectors that they touch, and their indices would weigh as much.
constexpr int64_t kLeastRowBytes = 64;
/// The Builder folds no larger constants.
constexpr int64_t kMostRows = 4 << 20;

/// The op for a tensor whose last axis has size 1. Nothing unless it moves whole rows.
std::optional<Op> on_row_numbers(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.types[0].rank() < 2 || graph.type(node.input(0)).rank() < 2) {
    return std::nullopt;
  }
  const TensorType& result = node.types[0];
  const int64_t last = result.rank() - 1;
  if (result.shape[last] != graph.type(node.input(0)).shape.back() ||
      result.shape[last] * size_of(result.dtype) < kLeastRowBytes) {
    return std::nullopt;
  }
  const Shape shape = reduced_shape(result.shape, {last});
  if (node.as<Reshape>()) return Reshape{shape};
  if (const auto* op = node.as<Slice>(); op && op->steps[last] == 1) {
    return Slice{op->starts, op->steps, shape};
  }
  const auto* transpose = node.as<Transpose>();
  if (node.as<Concat>() || (transpose && transpose->order[last] == last)) return node.op;
  return std::nullopt;
}

/// A value whose rows are all rows of `source`.
struct Rows {
  Value source;
  int concats = 0;  ///< on the longest path from there
};

std::vector<Rows> follow_rows(const Graph& graph) {
  std::vector<Rows> rows(graph.size());
  const auto of = [&](Value x) { return rows[x.node].source ? rows[x.node] : Rows{x}; };
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!on_row_numbers(graph, node)) continue;
    Rows& own = rows[i] = of(node.input(0));
    for (const Value input : node.inputs) {
      if (of(input).source != own.source) own.source = {};
      own.concats = std::max(own.concats, of(input).concats);
    }
    own.concats += node.as<Concat>() ? 1 : 0;
  }
  return rows;
}

Value gathered(Builder& b, Value source, Value numbers, const Shape& shape) {
  const int64_t rows = b.type(numbers).count();
  return b.reshape(b.take(b.reshape(source, {rows, shape.back()}), b.reshape(numbers, {rows}), 0),
                   shape);
}

}  // namespace

bool gather_rows(Graph& graph) {
  if (graph.count<Concat>() < 2) return false;
  const std::vector<Rows> rows = follow_rows(graph);
  const ValueMap<int> uses = count_uses(graph);
  std::vector<bool> is_gathered(graph.size());
  for (int i = 0; i < graph.size(); ++i) {
    if (!rows[i].source || rows[i].concats < 2) continue;
    const TensorType& type = graph.type({i});
    // A view of a result that others read too had better stay a view.
    const Value input = graph.nodes[i].input(0);
    is_gathered[i] =
        type.count() == graph.type(rows[i].source).count() &&
        type.count() / type.shape.back() <= kMostRows &&
        (graph.nodes[i].as<Concat>() || (is_gathered[input.node] && uses.at(input) == 1));
  }
  if (std::ranges::count(is_gathered, true) == 0) return false;
  std::vector<bool> is_followed = is_gathered;
  for (int i = graph.size() - 1; i >= 0; --i) {
    for (const Value input : is_followed[i] ? graph.nodes[i].inputs : Values()) {
      if (input != rows[i].source) is_followed[input.node] = true;
    }
  }

  // For values of the old graph, in the new one.
  ValueMap<Value> sources;
  ValueMap<Value> numbers;
  int index = -1;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    if (!is_followed[++index]) return std::nullopt;
    const Node& old = graph.nodes[index];
    Values operands;
    for (size_t i = 0; i < old.inputs.size(); ++i) {
      if (old.input(i) != rows[index].source) {
        operands.push_back(numbers.at(old.input(i)));
        continue;
      }
      const Value source = sources[old.input(i)] = node.input(i);
      const Shape shape = reduced_shape(b.shape(source), {b.rank(source) - 1});
      operands.push_back(b.reshape(b.iota({element_count(shape)}, 0), shape));
    }
    const Value moved = numbers[{index}] = b.emit(on_row_numbers(graph, old).value(), operands);
    if (!is_gathered[index]) return std::nullopt;
    return Values{gathered(b, sources.at(rows[index].source), moved, node.types[0].shape)};
  });
}

}  // namespace netlap
