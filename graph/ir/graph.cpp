#include "graph/ir/graph.h"

#include <algorithm>

#include "graph/ir/leaves.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string name_of(Value value) {
  if (value.output == 0) return fmt::format("%{}", value.node);
  return fmt::format("%{}.{}", value.node, value.output);
}

/// A model's name may hold a line break.
std::string on_one_line(std::string_view text) {
  return join(text, "", [](char c) { return c == '\n' ? "\\x0a" : std::string(1, c); });
}

void expect(bool holds, int node, std::string_view invariant) {
  if (!holds) throw Error(fmt::format("invalid graph at node %{}: {}", node, invariant));
}

}  // namespace

std::vector<TensorType> Graph::types(const Values& values) const {
  std::vector<TensorType> found;
  for (const Value value : values) found.push_back(type(value));
  return found;
}

Values Graph::results(int node) const {
  Values values;
  for (int i = 0; i < std::ssize(nodes[node].types); ++i) values.push_back({node, i});
  return values;
}

Values Graph::roots() const {
  Values values;
  for (const Output& output : outputs) values.push_back(output.value);
  for (const Update& update : updates) values.push_back(update.value);
  return values;
}

ValueMap<int> count_uses(const Graph& graph) {
  ValueMap<int> uses;
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) ++uses[input];
  }
  for (const Value root : graph.roots()) ++uses[root];
  return uses;
}

void remove_dead_code(Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Value root : graph.roots()) live[root.node] = true;
  for (const Value input : graph.inputs) live[input.node] = true;
  for (const Update& update : graph.updates) live[update.variable.node] = true;
  for (int i = graph.size() - 1; i >= 0; --i) {
    if (graph.nodes[i].op.traits().has_side_effects) live[i] = true;
    if (!live[i]) continue;
    for (const Value input : graph.nodes[i].inputs) live[input.node] = true;
  }
  std::vector<int> moved(graph.nodes.size());
  const auto follow = [&](Value& value) { value.node = moved[value.node]; };
  std::deque<Node> kept;
  for (int i = 0; i < graph.size(); ++i) {
    if (!live[i]) continue;
    moved[i] = static_cast<int>(kept.size());
    for (Value& input : kept.emplace_back(std::move(graph.nodes[i])).inputs) follow(input);
  }
  graph.nodes = std::move(kept);
  for (Value& input : graph.inputs) follow(input);
  for (Output& output : graph.outputs) follow(output.value);
  for (Update& update : graph.updates) {
    follow(update.variable);
    follow(update.value);
  }
}

void verify(const Graph& graph) {
  const auto exists = [&](Value value, int before) {
    return value && value.node < before && value.output < std::ssize(graph.producer(value).types);
  };
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const Value input : node.inputs) expect(exists(input, i), i, "an input comes too late");
    expect(node.op.infer(graph.types(node.inputs)) == node.types, i, "its types are stale");
  }
  for (const Value root : graph.roots()) {
    expect(exists(root, graph.size()), root.node, "an output does not exist");
  }
  for (const Value input : graph.inputs) {
    expect(graph.producer(input).as<Input>() != nullptr, input.node, "it is not an Input");
  }
  for (const auto& [variable, value] : graph.updates) {
    expect(graph.producer(variable).as<Variable>() && graph.type(variable) == graph.type(value),
           variable.node, "an update needs a Variable of the value's type");
  }
  expect(std::ranges::is_sorted(graph.updates, {}, &Update::variable), graph.size() - 1,
         "the updates are not in the order of their variables");
}

std::string to_string(const Graph& graph) {
  const auto show_value = [](Value value) { return name_of(value); };
  const auto show_type = [](const TensorType& type) { return to_string(type); };
  std::string text;
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    text += fmt::format("%{} = {}{}{} : {}\n", i, on_one_line(to_string(node.op)),
                        node.inputs.empty() ? "" : " ", join(node.inputs, ", ", show_value),
                        join(node.types, ", ", show_type));
  }
  for (const auto& [name, value] : graph.outputs) {
    text += fmt::format("output \"{}\" = {}\n", on_one_line(name), name_of(value));
  }
  for (const auto& [variable, value] : graph.updates) {
    text += fmt::format("update {} = {}\n", name_of(variable), name_of(value));
  }
  return text;
}

}  // namespace netlap
