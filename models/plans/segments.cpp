#include "models/plans/segments.h"

#include <set>

#include "graph/ir/leaves.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::vector<bool> needed_for(const Graph& graph, std::span<const Output> outputs) {
  std::vector<bool> is_needed(graph.size());
  for (const Output& output : outputs) is_needed[output.value.node] = true;
  for (int i = graph.size() - 1; i >= 0; --i) {
    if (!is_needed[i]) continue;
    for (const Value input : graph.nodes[i].inputs) is_needed[input.node] = true;
  }
  return is_needed;
}

/// The computed values of the front that the rest reads. Views and leaves cost nothing to repeat.
std::vector<Output> handed_on(const Graph& graph, const std::vector<bool>& is_front) {
  std::set<Value> values;
  const auto read = [&](Value value) {
    while (graph.producer(value).op.is_view()) value = graph.producer(value).input(0);
    if (is_front[value.node] && !graph.producer(value).inputs.empty()) values.insert(value);
  };
  for (int i = 0; i < graph.size(); ++i) {
    if (!is_front[i]) std::ranges::for_each(graph.nodes[i].inputs, read);
  }
  std::ranges::for_each(graph.roots(), read);
  std::vector<Output> outputs;
  for (const Value value : values) {
    outputs.push_back({fmt::format("netlap.segment.{}", outputs.size()), value});
  }
  return outputs;
}

Graph with_inputs_for(Graph graph, const std::vector<Output>& given) {
  // The new inputs come first, which moves every other node by their number.
  const int count = static_cast<int>(given.size());
  std::map<Value, Value> inputs;
  for (const Output& output : given) inputs.emplace(output.value, Value{int(inputs.size())});
  const auto move = [&](Value& value) {
    const auto found = inputs.find(value);
    value = found != inputs.end() ? found->second : Value{value.node + count, value.output};
  };
  std::vector<Node> leaves;
  for (const auto& [name, value] : given) {
    leaves.push_back(
        {Input{name, graph.type(value)}, {}, {graph.type(value)}, graph.producer(value).origin});
  }
  for (Node& node : graph.nodes) std::ranges::for_each(node.inputs, move);
  std::ranges::for_each(graph.inputs, move);
  for (Output& output : graph.outputs) move(output.value);
  for (Update& update : graph.updates) {
    move(update.variable);
    move(update.value);
  }
  graph.nodes.insert(graph.nodes.begin(), leaves.begin(), leaves.end());
  for (int i = 0; i < count; ++i) graph.inputs.push_back({i});
  remove_dead_code(graph);
  return graph;
}

/// The graph's text leaves out its constants and what its sizes stand for. Those follow from the
/// decisions of the import: its guards, and the inputs whose values it assumed.
std::string key_of(const onnx::PaddedTrace& front) {
  std::string text = to_string(front.trace.graph);
  for (const onnx::Extents::Input& input : front.extents.inputs) {
    text += join(input.axes, ",", [](const onnx::Extents::Axis& axis) { return axis.symbol; });
  }
  for (const onnx::Guard& guard : front.extents.guards) {
    text += fmt::format("\n{} {}", static_cast<int>(guard.kind), guard.size.text());
  }
  for (const auto& [name, value] : front.trace.assumed) {
    text += name + digest(value.data(), value.bytes());
  }
  return digest(text);
}

}  // namespace

Segments split_at_sizes(const onnx::PaddedTrace& traced) {
  const Graph& graph = traced.trace.graph;
  const auto checks = std::span(graph.outputs).subspan(traced.extents.outputs.size());
  const std::vector<Output> handed = handed_on(graph, needed_for(graph, checks));
  Segments segments{traced, traced};
  Graph& front = segments.front.trace.graph;
  front.outputs = handed;
  front.outputs.insert(front.outputs.end(), checks.begin(), checks.end());
  remove_dead_code(front);
  onnx::Extents& extents = segments.front.extents;
  extents.guards.resize(extents.measured.back().guards);
  // Only the work that grows with no measured size can be the front's, as far as an estimate goes.
  std::erase_if(extents.work, [&](const onnx::Work& work) {
    std::set<int> symbols;
    work.size.collect_symbols(symbols);
    return !symbols.empty() && *symbols.rbegin() >= static_cast<int>(extents.input_symbols);
  });
  segments.back.trace.graph = with_inputs_for(graph, handed);
  segments.key = key_of(segments.front);
  return segments;
}

}  // namespace netlap
