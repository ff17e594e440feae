#include "models/train/trainable.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "graph/ir/leaves.h"
#include "graph/ir/rewrite.h"
#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kHowToExport =
    "to train the model as PyTorch would, export it with "
    "training=torch.onnx.TrainingMode.TRAINING, "
    "do_constant_folding=False and dynamo=False";

const Variable* parameter_at(const Node& node) {
  const auto* variable = node.as<Variable>();
  return variable != nullptr && variable->trainable ? variable : nullptr;
}

/// `"a", "b", "c" and 5 more`.
std::string first_few(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 3);
  const std::string text = join(std::span(names).first(shown), ", ",
                                [](const std::string& name) { return '"' + name + '"'; });
  return shown == names.size() ? text : fmt::format("{} and {} more", text, names.size() - shown);
}

/// The names that PyTorch's two exporters give to what folding a batch norm leaves.
bool is_folded(std::string_view name) {
  return name.starts_with("onnx::Conv_") || name.ends_with(".weight_bias");
}

/// As fresh biases and scales are. Weights that are tied on purpose are not.
bool is_uniform(const Tensor& value) {
  const int64_t size = size_of(value.dtype());
  return value.count() > 1 &&
         std::memcmp(value.data(), value.data() + size, value.bytes() - size) == 0;
}

std::vector<std::string> find_merged(const Graph& graph) {
  ValueMap<const Variable*> source;
  std::map<std::string, std::set<std::string>> readers;
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    const Variable* parameter = parameter_at(node);
    if (parameter != nullptr && is_uniform(parameter->initial)) source[{i}] = parameter;
    if (node.op.is_view()) {
      source[{i}] = source.at(node.input(0));
      continue;
    }
    for (const Value input : node.inputs) {
      if (source.at(input)) readers[source.at(input)->name].insert(node.origin.label());
    }
  }
  std::vector<std::string> merged;
  for (const auto& [name, layers] : readers) {
    if (layers.size() > 1) merged.push_back(name);
  }
  return merged;
}

}  // namespace

std::vector<std::string> hold_parameters(Graph& graph, const std::string& pattern) {
  const Pattern frozen(pattern);
  std::vector<std::string> held;
  std::vector<std::string> others;
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Variable* parameter = parameter_at(node);
    if (parameter == nullptr) return std::nullopt;
    const bool matches = !pattern.empty() && frozen.found_in(parameter->name);
    (matches ? held : others).push_back(parameter->name);
    return matches ? std::optional(Values{b.constant(parameter->initial)}) : std::nullopt;
  });
  if (!pattern.empty() && held.empty()) {
    fail("no parameter to freeze matches \"{}\"; the model has {}", pattern, first_few(others));
  }
  return held;
}

void warn_of_lossy_export(const Graph& graph) {
  std::vector<std::string> folded;
  for (const Node& node : graph.nodes) {
    const Variable* parameter = parameter_at(node);
    if (parameter != nullptr && is_folded(parameter->name)) folded.push_back(parameter->name);
  }
  if (!folded.empty()) {
    notice(
        fmt::format("the export has folded its batch norms into the convolutions ({}), so "
                    "training has no batch statistics; {}",
                    first_few(folded), kHowToExport));
  }
  if (const std::vector<std::string> merged = find_merged(graph); !merged.empty()) {
    notice(
        fmt::format("several layers share {}, which will stay tied; the exporter has probably "
                    "merged equal parameters; {}",
                    first_few(merged), kHowToExport));
  }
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
