#include "models/train/lossy_export.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>

#include "models/onnx/training_mode.h"
#include "models/train/trainable.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

using onnx::kHowToExport;

/// The names that PyTorch's two exporters give to what folding a batch norm leaves.
bool is_folded(std::string_view name) {
  return name.starts_with("onnx::Conv_") || name.ends_with(".weight_bias");
}

/// The dynamo exporter names a result that it has computed ahead after PyTorch's operator, as in
/// "unsqueeze_16". It may be a table, such as a rotary embedding's, or made from parameters.
bool is_precomputed(std::string_view name) {
  constexpr auto kOperators = std::to_array<std::string_view>(
      {"_to_copy", "_unsafe_view", "add",     "arange",    "cat",         "clone",
       "cos",      "div",          "exp",     "expand",    "masked_fill", "mul",
       "permute",  "repeat",       "select",  "sin",       "slice",       "stack",
       "sub",      "transpose",    "type_as", "unsqueeze", "view",        "where"});
  const size_t end = name.find_last_not_of("0123456789");
  if (end != std::string_view::npos && name[end] == '_') name = name.substr(0, end);
  return std::ranges::count(kOperators, name) > 0;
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

/// Whether an exporter made the name up, as it does for a weight that it has transposed or folded.
bool is_generated(std::string_view name) {
  return name.starts_with("onnx::") || name.starts_with("val_");
}

/// The ones and zeros that the dynamo exporter makes up where ONNX's norm needs a scale and a bias.
std::vector<std::string> find_norm_constants(const Graph& graph) {
  const Pattern made_up("^val_[0-9]+$");
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    for (size_t i = 1; node.as<Norm>() && i < node.inputs.size(); ++i) {
      const Variable* parameter = parameter_at(graph.nodes[source_of(graph, node.input(i))]);
      if (parameter == nullptr || !made_up.found_in(parameter->name)) continue;
      const double neutral = i == 1 ? 1 : 0;
      const std::vector<double> values = parameter->initial.to_vector<double>();
      if (std::ranges::count(values, neutral) == std::ssize(values)) names.insert(parameter->name);
    }
  }
  return {names.begin(), names.end()};
}

/// A hash of the elements that does not depend on their order, so a transposed copy has the same.
uint64_t unordered_hash(const Tensor& value) {
  const int64_t size = size_of(value.dtype());
  uint64_t sum = 0;
  for (int64_t offset = 0; offset < value.bytes(); offset += size) {
    uint64_t bits = 0;
    std::memcpy(&bits, value.data() + offset, size);
    sum += scalar::scramble(bits);
  }
  return sum;
}

/// Whether one of two parameters with the same elements looks like the exporter's copy of the
/// other. Plain copies under names of their own are layers that were cloned, and are meant to part.
bool is_exporters_copy(const Variable& a, const Variable& b) {
  if (is_generated(a.name) || is_generated(b.name)) return true;
  const Shape& shape = a.initial.shape();
  return shape.size() == 2 && b.initial.shape() == Shape{shape[1], shape[0]} &&
         std::memcmp(a.initial.data(), b.initial.data(), a.initial.bytes()) != 0;
}

/// Pairs of parameters that were probably one tied weight before the export.
std::vector<std::pair<std::string, std::string>> find_untied(const Graph& graph) {
  std::map<std::pair<int64_t, uint64_t>, const Variable*> firsts;
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const Node& node : graph.nodes) {
    const Variable* parameter = parameter_at(node);
    if (parameter == nullptr) continue;
    const Tensor& value = parameter->initial;
    if (value.count() < 2 || is_uniform(value)) continue;
    const auto [first, added] =
        firsts.try_emplace({value.bytes(), unordered_hash(value)}, parameter);
    if (!added && is_exporters_copy(*first->second, *parameter)) {
      pairs.emplace_back(first->second->name, parameter->name);
    }
  }
  return pairs;
}

/// The one row of a matrix that is all zeros, if there is exactly one.
std::optional<int64_t> only_zero_row(const Tensor& table) {
  if (table.rank() != 2 || table.shape()[0] < 2 || table.shape()[1] < 2) return std::nullopt;
  const int64_t row_bytes = table.bytes() / table.shape()[0];
  Shape zero_rows;
  for (int64_t row = 0; row < table.shape()[0]; ++row) {
    const auto bytes = std::span(table.data() + row * row_bytes, row_bytes);
    if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; })) {
      zero_rows.push_back(row);
    }
  }
  return zero_rows.size() == 1 ? std::optional(zero_rows[0]) : std::nullopt;
}

/// `padding_idx` is not exported, but it leaves one row of an embedding at zero.
void warn_of_padding_rows(const Graph& graph) {
  std::set<int> seen;
  for (const Node& node : graph.nodes) {
    const auto* gather = node.as<Gather>();
    if (gather == nullptr || gather->axis != 0 || !seen.insert(node.input(0).node).second) continue;
    const Variable* table = parameter_at(graph.producer(node.input(0)));
    if (const auto row = table ? only_zero_row(table->initial) : std::nullopt) {
      notice(
          fmt::format("row {} of the embedding \"{}\" is all zeros, as padding_idx leaves it; ONNX "
                      "does not record padding_idx, so that row will be trained like the others",
                      *row, table->name));
    }
  }
}

}  // namespace

void warn_of_lossy_export(const Graph& graph) {
  std::vector<std::string> folded;
  std::vector<std::string> precomputed;
  for (const Node& node : graph.nodes) {
    const Variable* parameter = parameter_at(node);
    if (parameter == nullptr) continue;
    if (is_folded(parameter->name)) folded.push_back(parameter->name);
    if (is_precomputed(parameter->name)) precomputed.push_back(parameter->name);
  }
  if (!precomputed.empty()) {
    notice(
        fmt::format("the export has stored computed values as initializers ({}), which will be "
                    "trained like parameters; --freeze those that are fixed tables; {}",
                    first_few(precomputed), kHowToExport));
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
  if (const std::vector<std::string> fixed = find_norm_constants(graph); !fixed.empty()) {
    notice(fmt::format(
        "the export has stored a norm's fixed ones and zeros as initializers, which will be "
        "trained like parameters unless you give --freeze '^({})$'; {}",
        join(fixed, "|"), kHowToExport));
  }
  if (const auto untied = find_untied(graph); !untied.empty()) {
    const std::string more =
        untied.size() > 1 ? fmt::format(" (and so do {} more pairs)", untied.size() - 1) : "";
    notice(
        fmt::format("\"{}\" and \"{}\" hold the same values{}, but will be trained separately; the "
                    "exporter has probably stored a tied weight twice; {}",
                    untied[0].first, untied[0].second, more, kHowToExport));
  }
  warn_of_padding_rows(graph);
}

}  // namespace netlap
