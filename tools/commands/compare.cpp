#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "graph/ir/leaves.h"
#include "models/builtin/single_layer.h"
#include "models/train/update.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/comparison.h"
#include "tools/explain/findings.h"
#include "tools/explain/symptoms.h"
#include "tools/explain/variants.h"
#include "tools/profile/step.h"

namespace netlap {
namespace {

Comparison load_profiles(const Arguments& arguments) {
  if (arguments.operands.size() < 2 || !std::ranges::all_of(arguments.operands, is_saved_profile)) {
    fail("a saved profile can only be compared with another: netlap compare A.json B.json");
  }
  for (const OptionGroup& group : variant_options()) {
    for (const Option& option : group.options) {
      if (arguments.has(option.name)) fail("--{} has no effect on saved profiles", option.name);
    }
  }
  std::set<std::string> files;
  for (const std::string& path : arguments.operands)
    files.insert(std::filesystem::path(path).filename());
  Comparison comparison;
  for (const std::string& path : arguments.operands) {
    const bool distinct = files.size() == arguments.operands.size();
    comparison.runs.push_back(
        {distinct ? std::filesystem::path(path).filename().string() : path, load_record(path)});
    if (!(comparison.runs.back().record.step.median > 0)) fail("{} holds no step time", path);
  }
  return comparison;
}

Precision precision_of(const Variant& variant) {
  return read_compile_options(variant.arguments).precision;
}

/// The index of the first variant with the widest precision.
size_t most_precise(const std::vector<Variant>& variants) {
  return std::ranges::min_element(variants, {}, precision_of) - variants.begin();
}

/// The outputs of an inference step, or the loss of a training step.
std::vector<Tensor> results_of(const ReadyStep& step) {
  if (step.record.training) {
    const std::vector<double> report = step.executable->output(0).to_vector<double>();
    return {Tensor::full({DType::F64, {}}, report[static_cast<size_t>(Reported::Loss)])};
  }
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < step.record.outputs.size(); ++i) {
    outputs.push_back(step.executable->output(i));
  }
  return outputs;
}

/// Nothing if the results cannot be paired.
std::optional<double> worst_error(const std::vector<Tensor>& results,
                                  const std::vector<Tensor>& expected) {
  if (!std::ranges::equal(results, expected, {}, &Tensor::shape, &Tensor::shape)) return {};
  double worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const double error = relative_error(results[i], expected[i]);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

/// A single layer takes its input in the layout that it runs in. Its NCHW and NHWC variants read
/// the same random numbers as different tensors, so their outputs cannot be compared.
bool is_single_layer_in_nchw(const ReadyStep& step) {
  return is_single_layer(step.record.model) && setting(step.record, "layout") == "nchw";
}

/// Call this before any timing, since further training steps change the weights.
void measure_output_errors(const std::vector<ReadyStep>& steps, Comparison& comparison) {
  const ReadyStep& reference = steps[comparison.reference];
  const std::vector<Tensor> expected = results_of(reference);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i == comparison.reference ||
        is_single_layer_in_nchw(steps[i]) != is_single_layer_in_nchw(reference))
      continue;
    comparison.runs[i].output_error = worst_error(results_of(steps[i]), expected);
  }
}

void measure_times(std::vector<ReadyStep>& steps, const TimingOptions& timing) {
  std::vector<Recording*> recordings;
  for (ReadyStep& step : steps) {
    progress("warming up");
    time_step(step, {timing.warmup_seconds, 0});
    recordings.push_back(&step.executable->recording());
  }
  const std::vector<StepTime> times = time_interleaved(recordings, timing.duration_seconds);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].record.step = times[i];
    time_ops(steps[i]);
    steps[i].record.findings = find_problems(steps[i].record);
  }
}

std::vector<Probe> probe(const Variant& variant, const std::shared_ptr<Backend>& backend) {
  progress(fmt::format("checking each layer's values in {}", variant.name));
  const Network network = read_network(variant.arguments);
  const NamedTensors named = bind_inputs(network, read_input_sources(variant.arguments));
  Graph graph = network.trace(named, {.training = variant.arguments.has("train")}).graph;
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs) {
    inputs.push_back(named.at(graph.producer(input).as<Input>()->name));
  }
  return probe_layers(std::move(graph), inputs, read_compile_options(variant.arguments), backend);
}

void measure_layer_errors(const std::vector<Variant>& variants,
                          const std::shared_ptr<Backend>& backend, Comparison& comparison) {
  const Variant& reference = variants[comparison.reference];
  std::optional<std::vector<Probe>> expected;
  for (size_t i = 0; i < variants.size(); ++i) {
    Run& run = comparison.runs[i];
    const bool comparable = run.output_error &&
                            variants[i].arguments.operands == reference.arguments.operands &&
                            precision_of(variants[i]) != precision_of(reference);
    // With one launch the output error is the layer's, so probe only to explain a large one.
    if (!comparable || (run.record.ops.size() == 1 && *run.output_error <= run.tolerance)) continue;
    if (!expected) expected = probe(reference, backend);
    run.accuracy = assess(*expected, probe(variants[i], backend), run.tolerance);
  }
  progress("");
}

Comparison run_variants(const Arguments& arguments) {
  std::vector<Variant> variants = variants_of(arguments);
  if (variants.size() == 1 && !arguments.has("precision")) {
    variants = variants_of(arguments.with("precision", "fp32,fp16"));
  }
  if (variants.size() == 1) {
    fail(
        "there is nothing to compare: give two values, as in --precision fp32,fp16 or --tune "
        "off,on");
  }
  const TimingOptions timing = read_timing(arguments);
  Comparison comparison{.reference = most_precise(variants), .interleaved = true};
  for (const Variant& variant : variants) {
    // About 20 times the unit roundoff of FP16 and TF32; BF16 has three fewer mantissa bits.
    const double usual = precision_of(variant) == Precision::Bf16 ? 8e-2 : 1e-2;
    comparison.runs.push_back({.name = variant.name, .tolerance = arguments.number("rtol", usual)});
  }
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  std::vector<ReadyStep> steps;
  for (const Variant& variant : variants) steps.push_back(build_step(variant.arguments, backend));
  measure_output_errors(steps, comparison);
  measure_times(steps, timing);
  for (size_t i = 0; i < steps.size(); ++i) comparison.runs[i].record = std::move(steps[i].record);
  steps.clear();
  measure_layer_errors(variants, backend, comparison);
  return comparison;
}

Status check_regressions(const Comparison& comparison, double allowed_percent) {
  Status status = Status::Done;
  for (const Run& run : comparison.runs) {
    const double percent = 100 * (1 / comparison.speedup(run).ratio - 1);
    if (percent <= allowed_percent) continue;
    print_error(fmt::format("{} is {:.1f}% slower than {}, and --fail-if-slower allows {}%",
                            run.name, percent, comparison.runs[0].name, allowed_percent));
    status = Status::CheckFailed;
  }
  return status;
}

Status compare(const Arguments& arguments) {
  const double allowed_percent = arguments.number("fail-if-slower", INFINITY);
  const Comparison comparison = std::ranges::any_of(arguments.operands, is_saved_profile)
                                    ? load_profiles(arguments)
                                    : run_variants(arguments);
  const Report report = report_of(comparison, arguments.has("all"));
  print_text(report.text());
  write_json(arguments, to_json(comparison));
  write_reports(arguments, report, sheet_of(comparison));
  return check_regressions(comparison, allowed_percent);
}

}  // namespace

Command compare_command() {
  std::vector<OptionGroup> groups = variant_options();
  groups.insert(
      groups.begin(),
      {"Comparison",
       {{"all", "", "List every layer, in the order in which they run"},
        {"rtol", "X", "The relative error at which a layer has lost accuracy (0.01; bf16: 0.08)"},
        {"fail-if-slower", "PCT", "Exit with 1 if a run is this much slower than the first"}}});
  groups.push_back(report_options());
  return {.name = "compare",
          .summary = "Set precisions, options or saved profiles side by side, layer by layer",
          .operands = "MODEL... | A.json B.json",
          .least_operands = 1,
          .most_operands = 16,
          .examples = {"netlap compare resnet50 --batch 64 --precision fp32,tf32,fp16,bf16",
                       "netlap compare model.onnx --precision fp16 --tensor-ops off,on",
                       "netlap compare before.json after.json --fail-if-slower 5"},
          .groups = std::move(groups),
          .run = compare};
}

}  // namespace netlap
