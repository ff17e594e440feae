#include "tools/explain/accuracy.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/builder.h"
#include "graph/compiler.h"
#include "graph/prepare.h"
#include "ops/views.h"
#include "runtime/executable.h"
#include "runtime/text.h"

namespace netlap {
namespace {

constexpr int64_t kSampleElements = 1 << 15;
constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 6.1e-5;

bool computes(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return !node.inputs.empty() && !node.op.is_view() && !(pointwise && pointwise->fn == Fn::Cast) &&
         !node.origin.sources().empty() && is_float(node.types[0].dtype) &&
         node.types[0].count() > 0;
}

std::string sources_of(const Node& node) {
  return join(node.origin.sources(), "\n", [](const Source& source) { return source.name; });
}

/// The last node that does work for each part of the model, in graph order.
std::set<int> last_nodes(const Graph& graph) {
  std::map<std::string, int> last;
  for (int i = 0; i < graph.size(); ++i) {
    if (computes(graph.nodes[i])) last[sources_of(graph.nodes[i])] = i;
  }
  std::set<int> nodes;
  for (const auto& [sources, node] : last) nodes.insert(node);
  return nodes;
}

Value sample_of(Builder& b, Value x) {
  while (b.type(x).count() > kSampleElements) {
    const Shape shape = b.shape(x);
    const int64_t axis = std::ranges::max_element(shape) - shape.begin();
    // An odd step does not keep to one phase of a strided or upsampled signal.
    x = b.slice(x, axis, 0, ceil_div(shape[axis], 3), 3);
  }
  return b.widen(x);
}

Value largest_of(Builder& b, Value x) {
  const Value size = b.apply(Fn::Abs, {b.widen(x)});
  const double infinity = INFINITY;
  // NaN fails the comparison, and so counts as infinite.
  return b.reduce(Fn::Max, b.where(b.less(size, infinity), size, infinity), all_axes(b.rank(x)));
}

/// Describes each probe and follows values from one to the next, through casts and views.
std::vector<Probe> describe(const Graph& graph, const std::set<int>& probed) {
  constexpr size_t kMostReads = 8;
  std::vector<Probe> probes;
  std::vector<std::vector<size_t>> carried(graph.size());
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const Value input : node.inputs) {
      for (const size_t probe : carried[input.node]) {
        if (carried[i].size() < kMostReads) carried[i].push_back(probe);
      }
    }
    if (!probed.contains(i)) continue;
    const TensorType& type = node.types[0];
    probes.push_back({.origin = node.origin,
                      .key = sources_of(node) + '\n' + to_string(type.shape),
                      .dtype = type.dtype,
                      .reads = std::exchange(carried[i], {probes.size()})});
  }
  return probes;
}

std::string regex_for(const std::string& name) {
  std::string pattern;
  for (const char c : name) {
    if (std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

/// Holding back only the first layer would move an overflow to the next, so this takes all that
/// make or read values beyond FP16's range.
std::string layers_to_keep(const std::vector<Probe>& reference, const Probe& first, bool overflow) {
  const auto too_large = [&](size_t i) { return reference[i].largest > kLargestHalf; };
  std::vector<std::string> names;
  for (size_t i = 0; i < reference.size(); ++i) {
    const bool concerned = too_large(i) || std::ranges::any_of(reference[i].reads, too_large);
    const bool fed = !overflow && std::ranges::count(first.reads, i) > 0;
    if (&reference[i] != &first && !fed && !(overflow && concerned)) continue;
    for (const Source& source : reference[i].origin.sources()) {
      names.push_back(regex_for(source.name));
    }
  }
  return "^(" + join(names, "|") + ")$";
}

std::string cause_of(const Probe& expected, const Probe& found, double error, double error_before) {
  if (std::isinf(found.largest)) {
    if (expected.largest <= kLargestHalf) return "An operand or a step within it overflows.";
    return fmt::format("Its values reach {:.3g}, and FP16 ends at 65504.", expected.largest);
  }
  if (found.dtype == DType::F16 && expected.largest < kSmallestNormalHalf) {
    return fmt::format("Its values stay below {:.1e}, where FP16 has few digits left.",
                       expected.largest);
  }
  return fmt::format("Its error is {:.1e}; that of the layers it reads is at most {:.1e}.", error,
                     error_before);
}

}  // namespace

std::vector<Probe> probe_layers(Graph graph, const std::vector<Tensor>& inputs,
                                const CompileOptions& options, std::shared_ptr<Backend> backend) {
  // Probes go in after `prepare`, or they would keep it from folding what the real step folds.
  Builder b(prepare(std::move(graph), options));
  const std::set<int> probed = last_nodes(b.graph());
  std::vector<Probe> probes = describe(b.graph(), probed);
  if (probes.empty()) return probes;
  b.clear_outputs();
  for (const int node : probed) {
    b.set_origin(b.producer({node}).origin);
    b.output(fmt::format("sample {}", node), sample_of(b, {node}));
    b.output(fmt::format("largest {}", node), largest_of(b, {node}));
  }
  CompileOptions untuned = options;
  untuned.tune = false;
  untuned.pins.clear();
  untuned.choices.clear();
  Residents residents(backend->device());
  Compiler compiler(std::move(backend), untuned);
  const std::vector<Tensor> results =
      Executable(compiler.compile(std::move(b).finish()), residents).run(inputs);
  for (size_t i = 0; i < probes.size(); ++i) {
    probes[i].sample = results[2 * i];
    probes[i].largest = results[2 * i + 1].to_vector<double>().front();
  }
  return probes;
}

Accuracy assess(const std::vector<Probe>& reference, const std::vector<Probe>& probes,
                double tolerance) {
  std::map<std::string, const Probe*> by_key;
  for (const Probe& probe : probes) by_key[probe.key] = &probe;
  Accuracy accuracy;
  std::vector<double> errors(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    const Probe& expected = reference[i];
    const auto match = by_key.find(expected.key);
    // A mask of infinities, or of the lowest float, is meant to saturate.
    if (match == by_key.end() || expected.largest > 1e37) continue;
    const Probe& found = *match->second;
    const bool overflow = std::isinf(found.largest);
    errors[i] = overflow ? INFINITY : relative_error(found.sample, expected.sample);
    accuracy.layers.push_back(
        {expected.origin.sources().front().name, expected.origin.layer(), errors[i]});
    if (accuracy.first_loss || errors[i] <= tolerance) continue;
    double error_before = 0;
    for (const size_t read : expected.reads) error_before = std::max(error_before, errors[read]);
    accuracy.first_loss = {accuracy.layers.back(), overflow,
                           cause_of(expected, found, errors[i], error_before),
                           layers_to_keep(reference, expected, overflow)};
  }
  return accuracy;
}

}  // namespace netlap
