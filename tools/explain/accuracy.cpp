#include "tools/explain/accuracy.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"
#include "runtime/execute/executable.h"
#include "tools/profile/step.h"

namespace netlap {
namespace {

constexpr int64_t kSampleElements = 1 << 15;
constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 6.1e-5;
/// Values this large are masks (infinity or the lowest float), which are meant to saturate.
constexpr double kSaturated = 1e37;

bool computes(const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  return !node.inputs.empty() && !node.op.is_view() && !(pointwise && pointwise->fn == Fn::Cast) &&
         !node.origin.sources().empty() && is_float(node.types[0].dtype) &&
         node.types[0].count() > 0;
}

std::string sources_of(const Node& node) {
  return join(node.origin.sources(), "\n", [](const Source& source) { return source.name; });
}

/// For each group of the model's nodes, the last graph node that computes it.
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
    // An odd step samples every phase of a signal that was strided or upsampled by a power of two.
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
  constexpr size_t kMaxReads = 8;
  std::vector<Probe> probes;
  std::vector<std::vector<size_t>> carried(graph.size());
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const Value input : node.inputs) {
      for (const size_t probe : carried[input.node]) {
        if (carried[i].size() < kMaxReads) carried[i].push_back(probe);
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

/// Why FP16 cannot hold a layer's values; empty if it can.
std::string range_problem(const Probe& probe) {
  if (probe.largest > kLargestHalf && probe.largest < kSaturated) {
    return fmt::format("Its values reach {:.3g}, and FP16 ends at 65504.", probe.largest);
  }
  if (probe.largest > 0 && probe.largest < kSmallestNormalHalf) {
    return fmt::format("Its values stay below {:.1e}, where FP16 has few digits left.",
                       probe.largest);
  }
  return "";
}

/// The share of a layer's values, apart from zeros, of which FP16 keeps hardly a digit.
double share_that_vanishes(const Probe& probe) {
  constexpr double kFewBitsLeft = 1e-6;
  double nonzero = 0;
  double tiny = 0;
  for (const double value : probe.sample.to_vector<double>()) {
    nonzero += value != 0;
    tiny += value != 0 && std::abs(value) < kFewBitsLeft;
  }
  return tiny / std::max(nonzero, 1.0);
}

std::string regex_for(const std::vector<Probe>& reference, const std::vector<size_t>& layers) {
  std::vector<std::string> names;
  for (const size_t layer : layers) {
    for (const Source& source : reference[layer].origin.sources()) {
      names.push_back(source.name);
    }
  }
  return Pattern::exactly(names);
}

/// Explains the error of layer `first`, whose probe is `found`. `errors` is filled in up to it.
AccuracyLoss explain(const std::vector<Probe>& reference, const std::vector<double>& errors,
                     size_t first, const Probe& found, bool is_fp16) {
  const Probe& expected = reference[first];
  AccuracyLoss loss{
      {expected.origin.sources().front().name, expected.origin.layer(), errors[first]},
      std::isinf(found.largest) ? LossKind::Overflow : LossKind::Rounding};
  if (found.dtype == DType::F16) loss.cause = range_problem(expected);
  if (!loss.cause.empty()) {
    if (expected.largest < kSmallestNormalHalf) loss.kind = LossKind::Underflow;
    loss.keep_fp32 = regex_for(reference, layers_out_of_range(reference));
    return loss;
  }
  double before = 0;
  std::set<size_t> layers = {first};
  for (const size_t read : expected.reads) {
    before = std::max(before, errors[read]);
    layers.insert(read);
  }
  if (errors[first] < 2 * before) {
    loss.cause = fmt::format(
        "No one layer is at fault: rounding has built up, and here goes from {:.1e} to {:.1e}.",
        before, errors[first]);
    return loss;
  }
  loss.keep_fp32 = regex_for(reference, {layers.begin(), layers.end()});
  // Tiny values are harmless until something such as a logarithm or a division magnifies them.
  for (const size_t read : expected.reads) {
    const double share = share_that_vanishes(reference[read]);
    if (!is_fp16 || share < 0.01) continue;
    loss.kind = LossKind::Underflow;
    loss.cause = fmt::format(
        "It reads {}, {:.0f}% of whose values are below 1e-6, where FP16 has hardly a digit left.",
        reference[read].origin.layer(), 100 * share);
    return loss;
  }
  loss.cause = loss.kind == LossKind::Overflow
                   ? "An operand or a step within it overflows."
                   : fmt::format(
                         "Its error is {:.1e}, and that of the layers it reads "
                         "at most {:.1e}.",
                         errors[first], before);
  return loss;
}

}  // namespace

std::vector<size_t> layers_out_of_range(const std::vector<Probe>& reference) {
  // If only the producer stayed in FP32, its reader would overflow or underflow instead.
  const auto out_of_range = [&](size_t i) { return !range_problem(reference[i]).empty(); };
  std::vector<size_t> layers;
  for (size_t i = 0; i < reference.size(); ++i) {
    if (out_of_range(i) || std::ranges::any_of(reference[i].reads, out_of_range))
      layers.push_back(i);
  }
  return layers;
}

std::vector<Probe> probe_layers(Graph graph, const std::vector<Tensor>& inputs,
                                const CompileOptions& options, std::shared_ptr<Backend> backend) {
  // Probes are added after `prepare`, or they would block fusions that the real step has.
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

  Residents residents(backend->device());
  Compiler compiler(std::move(backend), without_tuning(options));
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
  const bool is_fp16 = std::ranges::count(probes, DType::F16, &Probe::dtype) > 0;
  Accuracy accuracy;
  std::vector<double> errors(reference.size());
  for (size_t i = 0; i < reference.size(); ++i) {
    const Probe& expected = reference[i];
    const auto match = by_key.find(expected.key);
    if (match == by_key.end() || expected.largest >= kSaturated) continue;
    const Probe& found = *match->second;
    const bool overflow = std::isinf(found.largest);
    errors[i] = overflow ? INFINITY : relative_error(found.sample, expected.sample);
    accuracy.layers.push_back(
        {expected.origin.sources().front().name, expected.origin.layer(), errors[i]});
    if (accuracy.first_loss || errors[i] <= tolerance) continue;
    accuracy.first_loss = explain(reference, errors, i, found, is_fp16);
  }
  return accuracy;
}

}  // namespace netlap
