#include "models/train/find_non_finite.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/builder.h"
#include "graph/ir/leaves.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

enum class Health : uint8_t { Finite, Infinite, NotANumber };

/// The float values that `symptom` depends on, itself included, apart from views and constants.
Values suspects(const Builder& b, Value symptom) {
  ValueMap<int> needed;
  needed[symptom] = 1;
  Values found;
  for (int i = symptom.node; i >= 0; --i) {
    for (const Value value : b.graph().results(i)) {
      if (needed.at(value) == 0 || b.is_constant(value)) continue;
      for (const Value input : b.producer(value).inputs) needed[input] = 1;
      if (is_float(b.dtype(value)) && !b.producer(value).op.is_view()) found.push_back(value);
    }
  }
  std::ranges::sort(found);
  return found;
}

ValueMap<Health> probe(const Graph& graph, Value symptom, const GraphRunner& run) {
  Graph without_updates = graph;
  without_updates.updates.clear();
  Builder b(std::move(without_updates));
  b.clear_outputs();
  const Values probed = suspects(b, symptom);
  for (const Value value : probed) {
    b.set_origin(b.producer(value).origin);
    const Value size = b.apply(Fn::Abs, {b.widen(value)});
    b.output(fmt::format("{}.{}", value.node, value.output),
             b.reduce(Fn::Max, size, all_axes(b.rank(value))));
  }
  const std::vector<Tensor> largest = run(std::move(b).finish());
  ValueMap<Health> health;
  for (size_t i = 0; i < probed.size(); ++i) {
    // A fused kernel may not have rounded the value to its own type yet.
    const double size = largest[i].cast(graph.type(probed[i]).dtype).to_vector<double>()[0];
    if (std::isinf(size)) health[probed[i]] = Health::Infinite;
    if (std::isnan(size)) health[probed[i]] = Health::NotANumber;
  }
  return health;
}

Value behind_views(const Graph& graph, Value value) {
  while (graph.producer(value).op.is_view()) value = graph.producer(value).input(0);
  return value;
}

/// An input of the node behind `value` that is in this state; null if there is none.
Value input_in(const Graph& graph, const ValueMap<Health>& health, Value value, Health state) {
  for (const Value input : graph.producer(value).inputs) {
    if (health.at(behind_views(graph, input)) == state) return behind_views(graph, input);
  }
  return {};
}

Value first_in_same_state(const Graph& graph, const ValueMap<Health>& health, Value value) {
  while (const Value earlier = input_in(graph, health, value, health.at(value))) value = earlier;
  return value;
}

std::string describe(const Graph& graph, Value value, std::string_view what) {
  const Node& node = graph.producer(value);
  if (const auto* input = node.as<Input>()) {
    return fmt::format("{} is in the batch's \"{}\"", what, input->name);
  }
  if (node.as<Variable>()) return fmt::format("{} is in the model's parameters", what);
  return fmt::format("{} comes from {} ({}, {})", what, node.origin.label(),
                     name_of(node.origin.phase()), to_string(graph.type(value)));
}

}  // namespace

std::optional<std::string> find_non_finite(const Graph& graph, Value symptom,
                                           const GraphRunner& run) {
  symptom = behind_views(graph, symptom);
  const ValueMap<Health> health = probe(graph, symptom, run);
  if (health.at(symptom) == Health::Finite) return std::nullopt;
  const Value first = first_in_same_state(graph, health, symptom);
  if (health.at(first) == Health::Infinite) return describe(graph, first, "the first infinity");
  const std::string text = describe(graph, first, "the first NaN");
  const Value infinite = input_in(graph, health, first, Health::Infinite);
  if (!infinite) return text;
  return text + "; " +
         describe(graph, first_in_same_state(graph, health, infinite), "the infinity that it met");
}

}  // namespace netlap
