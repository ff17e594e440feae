#include "tools/explain/remedies.h"

#include <algorithm>
#include <tuple>

#include "models/builtin/single_layer.h"
#include "models/files/inputs.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/output_error.h"
#include "tools/explain/statistics.h"
#include "tools/explain/suggestion.h"
#include "tools/explain/symptoms.h"
#include "tools/explain/variants.h"

namespace netlap {
namespace {

/// Sixteen bytes of 16-bit elements.
constexpr int64_t kRoundSize = 8;

/// "2x1" for `name` "strides" in "strides=[2,1] pads=[1,1]"; empty if it is not there.
std::string window_sizes(const std::string& detail, const std::string& name) {
  const size_t at = detail.find(name + "=[");
  if (at == std::string::npos) return "";
  const size_t begin = at + name.size() + 2;
  return join(split(detail.substr(begin, detail.find(']', begin) - begin), ','), "x");
}

/// A forward product as a single layer. Empty for any other op.
std::string as_single_layer(const OpRecord& op) {
  if (op.phase() != Phase::Forward || op.inputs.size() < 2) return "";
  const Shape& x = op.inputs[0].shape;
  const Shape& w = op.inputs[1].shape;
  if (op.info.op == MatMul::kName) {
    return fmt::format("gemm:m={},n={},k={}", op.inputs[0].count() / x.back(), w.back(), x.back());
  }
  if (op.info.op != Conv::kName || x.size() > 5) return "";
  std::string layer = fmt::format("conv:n={},c={},k={},groups={},kernel={}", x[0], x[1], w[0],
                                  x[1] / w[1], join(spatial(w), "x"));
  for (size_t axis = 2; axis < x.size(); ++axis)
    layer += fmt::format(",{}={}", "dhw"[axis + 3 - x.size()], x[axis]);
  for (const std::string name : {"stride", "dilation", "pad"}) {
    const std::string sizes = window_sizes(op.info.detail, name + 's');
    if (!sizes.empty() || name == "pad")
      layer += fmt::format(",{}={}", name, sizes.empty() ? "0" : sizes);
  }
  return layer;
}

/// Whether --batch gives the size of its first axis.
bool follows_batch(const Signature& input, const InputSources& sources) {
  if (!input.shape || input.shape->empty()) return false;
  const Dimension& first = input.shape->front();
  return !first.size && !sources.dimensions.contains(first.name);
}

bool is_same_work(const Launch& a, const Launch& b) {
  const auto summary = [](const LaunchInfo& info) {
    return std::tie(info.op, info.detail, info.engine, info.math, info.flops);
  };
  return summary(a.info) == summary(b.info) && a.inputs == b.inputs && a.outputs == b.outputs;
}

class Trier {
 public:
  Trier(const Arguments& arguments, const ReadyStep& step, std::shared_ptr<Backend> backend)
      : arguments_(arguments), step_(step), backend_(std::move(backend)) {
    if (!step.record.training) expected_ = results_of(step);
  }

  void follow(const Finding& finding, int index) {
    for (const GivenOption& option : finding.options_to_try) try_option(option, index);
    if (finding.kind == "unaligned-channels")
      try_rounder_layer(record().ops[finding.rows[0]], index);
  }

  void try_the_usual() {
    if (record().device.kind == DeviceKind::Cuda && !arguments_.has("precision") &&
        record().precision == "fp32") {
      try_option({"precision", "fp16"}, {});
    }
    constexpr int64_t kSmallBatch = 32;
    const bool has_tried_batch = std::ranges::any_of(tried_, &TriedRemedy::per_sample);
    const bool is_fixed =
        arguments_.has("shape") || (record().training && arguments_.has("inputs"));
    if (record().batch < kSmallBatch && !has_tried_batch && !is_fixed)
      try_option({"batch", std::to_string(4 * record().batch)}, {});
    for (const std::string& dimension : arguments_.texts("dim")) try_rounder_dimension(dimension);
  }

  std::vector<TriedRemedy> results() && { return std::move(tried_); }

 private:
  const ProfileRecord& record() const { return step_.record; }

  void try_option(const GivenOption& option, std::optional<int> finding) {
    const auto& [name, value] = option;
    if (const std::string axis = named_batch_axis(); name == "batch" && !axis.empty()) {
      return attempt({shell_option("dim", axis + '=' + value), finding}, nullptr,
                     with_dimension(unpinned(arguments_), axis, std::stoll(value)));
    }
    Arguments changed = name == "pin" ? arguments_ : unpinned(arguments_);
    if (name == "batch") {
      const int64_t batch = std::stoll(value);
      changed = with_size(changed, is_single_layer(record().model) ? rows_of_layer() : name, batch);
    } else if (value.empty()) {
      changed.options.erase(name);
    } else {
      changed = changed.with(name, value);
    }
    attempt({value.empty() ? "without --" + name : shell_option(name, value), finding}, nullptr,
            changed);
  }

  /// The first input's first axis if --dim gives its size, which --batch then cannot change.
  std::string named_batch_axis() const {
    const InputSources sources = read_input_sources(arguments_);
    if (sources.dimensions.empty()) return "";
    const Network network = read_network(arguments_);
    if (network.inputs().empty()) return "";
    const std::vector<Dimension> axes =
        network.inputs()[0].shape.value_or(std::vector<Dimension>());
    return !axes.empty() && sources.dimensions.contains(axes[0].name) ? axes[0].name : "";
  }

  std::string rows_of_layer() const { return record().model.starts_with("conv:") ? "n" : "m"; }

  void try_rounder_dimension(const std::string& given) {
    const size_t equals = given.rfind('=');
    const std::string name = given.substr(0, equals);
    const int64_t size = std::stoll(given.substr(equals + 1));
    if (size < 2 * kRoundSize || size % kRoundSize == 0) return;
    const int64_t rounded = round_up(size, kRoundSize);
    attempt({shell_option("dim", fmt::format("{}={}", name, rounded))}, nullptr,
            with_dimension(unpinned(arguments_), name, rounded));
  }

  /// A model's weights fix its sizes, so one of its layers is timed alone in both forms.
  void try_rounder_layer(const OpRecord& op, int finding) {
    const bool is_whole = is_single_layer(record().model);
    const std::string layer = is_whole ? record().model : as_single_layer(op);
    if (layer.empty()) return;
    Arguments before = unpinned(arguments_);
    if (!is_whole) {
      for (const OptionGroup& group : {model_options(), input_options()}) {
        for (const Option& option : group.options) before.options.erase(option.name);
      }
      for (const char* name : {"train", "keep-fp32"}) before.options.erase(name);
      before = before.with("precision", record().precision);
    }
    before.operands = {layer};
    Arguments after = before;
    after.operands = {with_rounded_channels(layer, kRoundSize)};
    attempt({is_whole ? after.operands[0]
                      : fmt::format("{} alone, as {}", op.layer(), after.operands[0]),
             finding},
            is_whole ? nullptr : &before, after);
  }

  /// Without `before`, the change is timed against the profiled step.
  void attempt(TriedRemedy tried, const Arguments* before, const Arguments& after) {
    if (std::ranges::count(tried_, tried.change, &TriedRemedy::change) > 0) return;
    progress("trying " + tried.change);
    tried.layer_alone = before != nullptr;
    try {
      const ReadyStep layer = before ? build_step(*before, backend_) : ReadyStep();
      measure(before ? layer : step_, changed_step(after), tried);
    } catch (const Error& error) {
      tried.failure = error.what();
    }
    tried_.push_back(std::move(tried));
  }

  /// A file holds no more samples than it does, so an inference repeats them for a larger batch.
  ReadyStep changed_step(const Arguments& changed) const {
    const bool is_new_batch =
        changed.has("batch") && changed.text("batch") != arguments_.text("batch");
    if (record().training || !is_new_batch || !(changed.has("input") || changed.has("inputs")))
      return build_step(changed, backend_);
    const Network network = read_network(changed);
    const InputSources sources = read_input_sources(changed);
    if (std::ranges::none_of(network.inputs(),
                             [&](auto& one) { return follows_batch(one, sources); }))
      fail("the model's batch is fixed");
    NamedTensors inputs = step_.inputs;
    for (const Signature& input : network.inputs()) {
      Tensor& value = inputs.at(input.name);
      if (follows_batch(input, sources) && value.shape()[0] == record().batch)
        value = repeated_rows(value, sources.batch.value());
    }
    return build_step(changed, network, inputs, backend_);
  }

  void measure(const ReadyStep& before, const ReadyStep& after, TriedRemedy& tried) const {
    if (std::ranges::equal(before.executable->program().launches,
                           after.executable->program().launches, is_same_work)) {
      fail("it leaves this model's plan as it is");
    }
    const auto shape_of = [](const PortRecord& port) { return port.type.shape; };
    // A single layer's layout decides which tensor its random input is.
    if (!expected_.empty() && !is_single_layer(after.record.model) &&
        std::ranges::equal(before.record.inputs, after.record.inputs, {}, shape_of, shape_of)) {
      tried.output_error = worst_error(results_of(after), expected_);
    }
    const TimingOptions timing = read_timing(arguments_);
    time_steps(*after.executable, {timing.warmup_seconds, 0});
    const std::vector<StepTime> times = time_interleaved(
        std::array{&before.executable->recording(), &after.executable->recording()},
        timing.duration_seconds);
    const Speedup speedup = speedup_of(times[0], times[1], true);
    tried.before_seconds = times[0].median;
    tried.after_seconds = times[1].median;
    tried.per_sample = after.record.batch != before.record.batch;
    tried.speedup = speedup.ratio * static_cast<double>(after.record.batch) /
                    static_cast<double>(before.record.batch);
    tried.spread = speedup.spread.value_or(1);
  }

  const Arguments& arguments_;
  const ReadyStep& step_;
  std::shared_ptr<Backend> backend_;
  std::vector<Tensor> expected_;
  std::vector<TriedRemedy> tried_;
};

}  // namespace

std::vector<TriedRemedy> try_remedies(const Arguments& arguments, const ReadyStep& step,
                                      const std::shared_ptr<Backend>& backend) {
  Trier trier(arguments, step, backend);
  for (int i = 0; i < std::ssize(step.record.findings); ++i)
    trier.follow(step.record.findings[i], i);
  trier.try_the_usual();
  progress("");
  return std::move(trier).results();
}

}  // namespace netlap
