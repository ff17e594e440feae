#include "graph/passes/skip_unread.h"

#include <algorithm>
#include <set>

#include "graph/ir/rewrite.h"
#include "graph/passes/tensor_part.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/quantize.h"
#include "ops/primitives/reduce.h"
#include "runtime/base/disjoint_sets.h"

namespace netlap {
namespace {

/// A part of a node's first result, and the parts of its inputs that give it.
struct Narrowing {
  TensorPart result;
  std::vector<TensorPart> inputs;
};

/// The axes of its result that a node cannot compute a part of. Nothing if the op has no rule.
std::optional<Axes> coupled_axes(const Node& node) {
  if (node.as<Pointwise>() || node.as<Broadcast>() || node.as<Quantize>() ||
      node.as<Dequantize>()) {
    return Axes();
  }
  if (node.as<MatMul>()) return Axes{node.types[0].rank() - 1};
  if (const auto* op = node.as<Attention>()) return op->causal ? Axes{2, 3} : Axes{3};
  if (const auto* op = node.as<Softmax>()) return Axes{op->axis};
  if (const auto* op = node.as<Reduce>()) return op->axes;
  const auto* norm = node.as<Norm>();
  return norm && norm->group == 1 ? std::optional(norm->axes) : std::nullopt;
}

/// What the `result` needs of an input. That is whole along the `coupled` axes, and along those
/// that are summed over or repeated.
TensorPart needed_of(const Node& node, size_t input, const Shape& shape, const TensorPart& result,
                     Axes coupled) {
  if (shape.size() != result.shape.size()) return TensorPart::whole(shape);
  if (node.as<Attention>() && (input == 1 || input == 2)) coupled.push_back(2);
  if (node.as<MatMul>() && input == 1) coupled.push_back(std::ssize(shape) - 2);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) coupled.push_back(axis);
  }
  return result.whole_along(coupled, shape);
}

std::optional<Narrowing> narrow(const Graph& graph, const Node& node, const TensorPart& read) {
  const Shape& shape = node.types[0].shape;
  if (const auto* slice = node.as<Slice>()) {
    if (std::ranges::any_of(slice->steps, [](int64_t step) { return step < 0; })) return {};
    return Narrowing{read, {read.before(*slice)}};
  }
  if (read.shape == shape) return std::nullopt;
  if (const auto* op = node.as<Transpose>()) {
    return Narrowing{read, {read.transposed(inverse(op->order))}};
  }
  if (node.as<Reshape>()) {
    const std::optional<TensorPart> before = read.reshaped(shape, graph.type(node.input(0)).shape);
    return before ? std::optional(Narrowing{read, {*before}}) : std::nullopt;
  }
  const std::optional<Axes> coupled = coupled_axes(node);
  if (!coupled) return std::nullopt;
  Narrowing narrowing{read.whole_along(*coupled, shape)};
  // A larger part saves little, and its rows may no longer lie as a matrix.
  if (2 * element_count(narrowing.result.shape) > element_count(shape)) return std::nullopt;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    narrowing.inputs.push_back(
        needed_of(node, i, graph.type(node.input(i)).shape, narrowing.result, *coupled));
  }
  return narrowing;
}

/// For each node, from the outputs backwards.
std::vector<std::optional<Narrowing>> find_narrowings(const Graph& graph) {
  ValueMap<std::optional<TensorPart>> read;
  const auto note = [&](Value value, const TensorPart& part) {
    read[value] = read.at(value) ? read.at(value)->united(part) : part;
  };
  const auto note_whole = [&](const Values& values) {
    for (const Value value : values) note(value, TensorPart::whole(graph.type(value).shape));
  };
  note_whole(graph.roots());
  std::vector<std::optional<Narrowing>> narrowings(graph.size());
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    const Values results = graph.results(i);
    const auto is_read = [&](Value value) { return read.at(value).has_value(); };
    if (is_read(results[0]) && std::ranges::count_if(results, is_read) == 1) {
      narrowings[i] = narrow(graph, node, *read.at(results[0]));
    }
    if (!narrowings[i]) note_whole(node.inputs);
    for (size_t j = 0; narrowings[i] && j < node.inputs.size(); ++j) {
      note(node.input(j), narrowings[i]->inputs[j]);
    }
  }
  return narrowings;
}

/// Drops each connected group of narrowings that has no product in it, since that would gain
/// little.
void keep_those_with_products(const Graph& graph,
                              std::vector<std::optional<Narrowing>>& narrowings) {
  DisjointSets connected(graph.size());
  for (int i = 0; i < graph.size(); ++i) {
    for (const Value input : graph.nodes[i].inputs) {
      if (narrowings[i] && narrowings[input.node]) connected.unite(i, input.node);
    }
  }
  std::set<int64_t> gaining;
  for (int i = 0; i < graph.size(); ++i) {
    if (narrowings[i] && graph.nodes[i].op.traits().uses_tensor_cores) {
      gaining.insert(connected.find(i));
    }
  }
  for (int i = 0; i < graph.size(); ++i) {
    if (!gaining.contains(connected.find(i))) narrowings[i].reset();
  }
}

Value emit_part(Builder& b, const Node& node, const Values& inputs, const Shape& shape) {
  if (node.as<Slice>()) return inputs[0];
  if (node.as<Reshape>()) return b.reshape(inputs[0], shape);
  return node.as<Broadcast>() ? b.broadcast(inputs[0], shape) : b.emit(node.op, inputs);
}

}  // namespace

bool skip_unread(Graph& graph) {
  if (graph.count<Slice>() == 0) return false;
  std::vector<std::optional<Narrowing>> narrowings = find_narrowings(graph);
  keep_those_with_products(graph, narrowings);
  if (std::ranges::none_of(narrowings, [](const auto& one) { return one.has_value(); }))
    return false;
  Values parts(graph.size());
  int index = -1;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const std::optional<Narrowing>& narrowing = narrowings[++index];
    if (!narrowing) return std::nullopt;
    Values inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int source = graph.nodes[index].input(i).node;
      const TensorPart held =
          parts[source] ? narrowings[source]->result : TensorPart::whole(b.shape(inputs[i]));
      inputs[i] =
          b.emit(narrowing->inputs[i].out_of(held), {parts[source] ? parts[source] : inputs[i]});
    }
    parts[index] = emit_part(b, node, inputs, narrowing->result.shape);
    if (b.type(parts[index]) == node.types[0]) return Values{parts[index]};
    // All the readers are narrowed too, so these are dead.
    Values placeholders;
    for (const TensorType& type : node.types) placeholders.push_back(b.full(type, 0));
    return placeholders;
  });
}

}  // namespace netlap
