#include "models/plans/bind_state.h"

#include <algorithm>
#include <set>

#include "graph/ir/builder.h"
#include "graph/ir/leaves.h"

namespace netlap {
namespace {

constexpr std::string_view kPrefix = "netlap.state.";

bool is_cast(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return pointwise != nullptr && pointwise->fn == Fn::Cast;
}

/// The nodes whose results are read, through any views, by something other than a cast to `narrow`.
std::vector<bool> read_in_full(const Graph& graph, DType narrow) {
  std::vector<bool> is_so(graph.size());
  for (const Value root : graph.roots()) is_so[root.node] = true;
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (node.op.is_view() ? !is_so[i] : is_cast(node) && node.types[0].dtype == narrow) continue;
    for (const Value input : node.inputs) is_so[input.node] = true;
  }
  return is_so;
}

Value variable_for(Builder& b, const std::string& input, const Slot& slot) {
  const std::string name = std::string(kPrefix) + input + ' ' + to_string(slot.storage);
  return b.variable(name, Tensor(slot.storage, slot.memory), false);
}

}  // namespace

BoundState bind_state(Graph& graph, const std::vector<std::string>& held,
                      const std::map<std::string, std::string>& carried, DType narrow,
                      HeldInputs& state) {
  BoundState bound;
  if (held.empty() && carried.empty()) return bound;
  std::map<std::string, Value> sources;
  std::set<std::string> stored_outputs;
  for (const auto& [input, output] : carried) {
    const Value value = std::ranges::find(graph.outputs, output, &Output::name)->value;
    TensorType storage = graph.type(value);
    if (storage.count() == 0) continue;
    const Node& maker = graph.producer(value);
    if (storage.dtype == DType::F32 && is_cast(maker) &&
        graph.type(maker.input(0)).dtype == narrow) {
      storage.dtype = narrow;
    }
    bound.written[input] = state.slot(input, storage);
    sources[input] = value;
    stored_outputs.insert(output);
  }

  const std::vector<bool> is_read_in_full = read_in_full(graph, narrow);
  Builder b;
  ValueMap<Value> moved;
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    b.set_origin(node.origin);
    const auto* input = node.as<Input>();
    if (input == nullptr || input->type.count() == 0 ||
        !std::ranges::binary_search(held, input->name)) {
      const Values results = b.emit_all(node.op, moved.at(node.inputs));
      for (int j = 0; j < std::ssize(results); ++j) moved[{i, j}] = results[j];
      continue;
    }
    TensorType storage = input->type;
    if (const auto next = bound.written.find(input->name); next != bound.written.end()) {
      storage.dtype = next->second->storage.dtype;
    } else if (storage.dtype == DType::F32 && !is_read_in_full[i]) {
      storage.dtype = narrow;
    }
    const Slot& slot = *(bound.read[input->name] = state.slot(input->name, storage));
    moved[{i}] = b.cast(variable_for(b, input->name, slot), input->type.dtype);
  }
  for (const auto& [name, value] : graph.outputs) {
    if (!stored_outputs.contains(name)) b.output(name, moved.at(value));
  }
  for (const auto& [variable, value] : graph.updates) b.update(moved.at(variable), moved.at(value));
  for (const auto& [input, slot] : bound.written) {
    const Value source = sources.at(input);
    b.set_origin(graph.producer(source).origin);
    b.update(variable_for(b, input, *slot), b.cast(moved.at(source), slot->storage.dtype));
  }
  graph = std::move(b).finish();
  // An input that nothing reads need not be put in its slot, unless it is carried on unchanged.
  std::set<const std::byte*> in_use;
  for (const Node& node : graph.nodes) {
    if (const auto* variable = node.as<Variable>()) in_use.insert(variable->initial.data());
  }
  std::erase_if(bound.read, [&](const auto& entry) {
    return !in_use.contains(entry.second->memory.get()) && !bound.written.contains(entry.first);
  });
  return bound;
}

void use_slot_memory(Program& program) {
  for (Buffer& buffer : program.buffers) {
    if (buffer.name.starts_with(kPrefix)) buffer.name.clear();
  }
}

}  // namespace netlap
