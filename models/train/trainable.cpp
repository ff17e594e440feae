#include "models/train/trainable.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/ir/leaves.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Whether `value` is a deviation or a layer's output, which have both signs.
bool has_both_signs(const Graph& graph, Value value, int depth = 4) {
  const Node& node = graph.nodes[source_of(graph, value)];
  const auto* op = node.as<Pointwise>();
  if (op == nullptr) {
    return node.op.numerics() == Numerics::Multiplies || node.as<Norm>() || node.as<Gather>();
  }
  const auto is_constant = [&](Value x) { return graph.nodes[source_of(graph, x)].as<Constant>(); };
  if (depth == 0 || std::ranges::any_of(node.inputs, is_constant)) return false;
  const auto inherits = [&](Value x) { return has_both_signs(graph, x, depth - 1); };
  return op->fn == Fn::Sub || (op->fn == Fn::Add && std::ranges::any_of(node.inputs, inherits));
}

/// Some converters store the 2 of a variance or the 3 of a GELU with the shape [1]. Such an
/// exponent cannot be learned, since any step would make the powers of negative numbers NaN.
std::set<std::string> find_formula_exponents(const Graph& graph) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    const auto* op = node.as<Pointwise>();
    if (op == nullptr || op->fn != Fn::Pow) continue;
    const Variable* exponent = parameter_at(graph.nodes[source_of(graph, node.input(1))]);
    if (exponent == nullptr || exponent->initial.count() != 1) continue;
    const double number = exponent->initial.to_vector<double>()[0];
    if (number == std::floor(number) && has_both_signs(graph, node.input(0))) {
      names.insert(exponent->name);
    }
  }
  return names;
}

}  // namespace

int source_of(const Graph& graph, Value value) {
  for (;; value = graph.producer(value).input(0)) {
    const Node& node = graph.producer(value);
    const auto* op = node.as<Pointwise>();
    if (!node.op.is_view() && !(op && op->fn == Fn::Cast)) return value.node;
  }
}

const Variable* parameter_at(const Node& node) {
  const auto* variable = node.as<Variable>();
  return variable != nullptr && variable->trainable ? variable : nullptr;
}

std::string first_few(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 3);
  const std::string text = join(std::span(names).first(shown), ", ",
                                [](const std::string& name) { return '"' + name + '"'; });
  return shown == names.size() ? text : fmt::format("{} and {} more", text, names.size() - shown);
}

std::vector<std::string> hold_parameters(Graph& graph, const std::string& pattern) {
  const Pattern frozen(pattern);
  std::vector<std::string> held;
  std::vector<std::string> others;
  const std::set<std::string> exponents = find_formula_exponents(graph);
  bool matched = false;
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Variable* parameter = parameter_at(node);
    if (parameter == nullptr) return std::nullopt;
    const bool matches = !pattern.empty() && frozen.found_in(parameter->name);
    const bool holds = matches || exponents.contains(parameter->name);
    matched |= matches;
    (holds ? held : others).push_back(parameter->name);
    return holds ? std::optional(Values{b.constant(parameter->initial)}) : std::nullopt;
  });
  if (!pattern.empty() && !matched) {
    fail("no parameter to freeze matches \"{}\"; the model has {}", pattern, first_few(others));
  }
  return held;
}

void announce_parameters(const ParameterPack& pack, std::vector<std::string> held,
                         const NamedTensors& initializers) {
  for (const auto& [name, value] : initializers) {
    if (is_float(value.dtype()) && value.rank() == 0) held.push_back(name);
  }
  const std::vector<std::string> names = pack.names();
  const std::string holding = held.empty() ? "" : "; holding " + first_few(held);
  if (names.empty()) {
    fail("there is nothing to train: the loss depends on no float initializer{}", holding);
  }
  notice(fmt::format("training {} values in {}{}", pack.value_count(), first_few(names), holding));
}

}  // namespace netlap
