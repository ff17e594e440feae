#include "graph/passes/work_before_repeats.h"

#include <algorithm>

#include "graph/ir/rewrite.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

/// The Broadcast that `x` is a Reshape of, if more work before it would take no launch of its own.
Found repeat_behind(const Builder& b, Value x) {
  if (!b.producer(x).as<Reshape>()) return std::nullopt;
  const Value repeat = b.producer(x).input(0);
  if (b.unbroadcast(repeat) == repeat) return std::nullopt;
  Value source = repeat;
  while (b.producer(source).op.is_view()) source = b.producer(source).input(0);
  return b.is_constant(source) || is_fusible(b.producer(source).op) ? Found(repeat) : std::nullopt;
}

/// The sizes of the axes of `shape` along which `x` varies when reshaped to it, and 1 for the rest.
Shape varying_sizes(const Builder& b, Value x, Shape shape) {
  if (b.producer(x).as<Reshape>()) x = b.producer(x).input(0);
  const std::optional<View> view =
      View::row_major(b.type(b.unbroadcast(x))).broadcast(b.shape(x)).reshaped(shape);
  for (size_t i = 0; view && i < shape.size(); ++i) {
    if (view->strides[i] == 0) shape[i] = 1;
  }
  return shape;
}

Found applied_first(Builder& b, const Op& op, Values operands, const Shape& shape) {
  Shape distinct;
  for (const Value x : operands) distinct = broadcast_shapes(distinct, varying_sizes(b, x, shape));
  if (distinct == shape) return std::nullopt;
  for (Value& x : operands) x = b.reshape(x, shape);
  return b.emit(op, operands);
}

/// For a Reduce or a Pad that changes the last axis alone.
Found along_rows_first(Builder& b, const Node& node, Value repeat) {
  const Shape& before = b.shape(node.input(0));
  const Shape& after = node.types[0].shape;
  const Value small = b.unbroadcast(repeat);
  const int64_t last = b.rank(small) - 1;
  if (b.shape(small)[last] != before.back() || b.shape(repeat)[last] != before.back() ||
      before.back() == after.back() ||
      !std::equal(before.begin(), before.end() - 1, after.begin())) {
    return std::nullopt;
  }
  Value rows;
  if (const auto* pad = node.as<Pad>()) {
    Pad op{Shape(last + 1), Shape(last + 1, 1), b.shape(small)};
    op.starts[last] = pad->starts.back();
    op.steps[last] = pad->steps.back();
    op.shape[last] = after.back();
    rows = b.emit(op, {small});
  } else {
    rows = b.reduce(node.as<Reduce>()->combine, small, {last});
  }
  Shape shape = b.shape(repeat);
  shape[last] = after.back();
  return b.broadcast(rows, shape);
}

/// A Broadcast of the last axis, as of a row's maximum.
Found widened_first(Builder& b, const Node& node, Value repeat) {
  const Shape& before = b.shape(node.input(0));
  const Shape& after = node.types[0].shape;
  Shape shape = b.shape(repeat);
  if (before.back() != 1 || shape.back() != 1 ||
      !std::equal(before.begin(), before.end() - 1, after.begin())) {
    return std::nullopt;
  }
  shape.back() = after.back();
  return b.broadcast(repeat, shape);
}

class Mover {
 public:
  std::optional<Values> operator()(Rewriter& b, const Node& node) {
    Values operands;
    Value repeat;
    for (const Value input : node.inputs) {
      const Found own = repeats_.at(input) ? repeats_.at(input) : repeat_behind(b, input);
      operands.push_back(own.value_or(input));
      if (own && !repeat) repeat = *own;
    }
    if (!repeat) return std::nullopt;
    Found found;
    if (node.as<Pointwise>()) found = applied_first(b, node.op, operands, b.shape(repeat));
    if (node.as<Reduce>() || node.as<Pad>()) found = along_rows_first(b, node, repeat);
    if (node.as<Broadcast>()) found = widened_first(b, node, repeat);
    if (!found) return std::nullopt;
    const Value result = b.reshape(*found, node.types[0].shape);
    if (b.unbroadcast(*found) != *found) repeats_[result] = *found;
    return Values{result};
  }

 private:
  /// For this pass's results, which no longer show it once they are folded into constants.
  ValueMap<Found> repeats_;
};

}  // namespace

bool work_before_repeats(Graph& graph) {
  const auto is_repeat = [&](const Node& node) {
    return node.as<Reshape>() && graph.producer(node.input(0)).as<Broadcast>();
  };
  return std::ranges::any_of(graph.nodes, is_repeat) && rewrite(graph, Mover());
}

}  // namespace netlap
