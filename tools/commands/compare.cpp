#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "graph/prepare.h"
#include "models/builtin/single_layer.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "runtime/measure/sharing_probe.h"
#include "tools/cli/data_options.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/comparison.h"
#include "tools/explain/findings.h"
#include "tools/explain/output_error.h"
#include "tools/explain/symptoms.h"
#include "tools/explain/variant_errors.h"
#include "tools/explain/variants.h"
#include "tools/profile/step.h"
#include "tools/quantize/calibration.h"

namespace netlap {
namespace {

/// The options that choose the data, and calibrate int8 and fp8 on it.
std::vector<OptionGroup> quantization_options() {
  OptionGroup data = data_options();
  std::erase_if(data.options, [](const Option& option) { return option.name == "batch"; });
  return {data, calibration_options()};
}

std::vector<OptionGroup> run_options() {
  std::vector<OptionGroup> groups = variant_options();
  std::ranges::copy(quantization_options(), std::back_inserter(groups));
  for (OptionGroup& group : groups) {
    for (Option& option : group.options) {
      if (option.name == "precision") option.value += "|int8|fp8";
    }
  }
  return groups;
}

Comparison load_profiles(const Arguments& arguments) {
  if (arguments.operands.size() < 2 || !std::ranges::all_of(arguments.operands, is_saved_profile)) {
    fail("a saved profile can only be compared with another: netlap compare A.json B.json");
  }
  for (const OptionGroup& group : run_options()) {
    for (const Option& option : group.options) {
      if (arguments.has(option.name)) fail("--{} has no effect on saved profiles", option.name);
    }
  }
  if (arguments.has("find-fp32")) fail("--find-fp32 has no effect on saved profiles");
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

/// Sorts from the widest to the narrowest.
std::pair<bool, Precision> precision_of(const Variant& variant) {
  return {!variant.quantized.empty(), read_compile_options(variant.arguments).precision};
}

/// The error beyond which a layer has lost accuracy. For floats it is about 20 times the unit
/// roundoff of FP16 and TF32, of which BF16 has three fewer mantissa bits. With 8 bits, a few per
/// cent in each layer are usual.
double usual_tolerance(const Variant& variant) {
  if (!variant.quantized.empty()) return 0.25;
  return precision_of(variant).second == Precision::Bf16 ? 8e-2 : 1e-2;
}

/// With --data, the inputs are its first batch.
Subject subject_of(const Variant& variant, bool any_is_quantized,
                   const std::shared_ptr<Backend>& backend) {
  const Arguments& arguments = variant.arguments;
  Network network = any_is_quantized ? read_for_inference(arguments) : read_network(arguments);
  network.expect_supported();
  const CalibrationData data =
      arguments.has("data")
          ? CalibrationData::read(arguments, network, *backend)
          : CalibrationData{{bind_inputs(network, read_input_sources(arguments))}};
  if (const std::optional<DType> to = quantized_type_named(variant.quantized)) {
    const Quantizer quantizer = calibrate(arguments, network, *to, data, backend);
    network = quantizer.quantized(quantizer.eligible());
  }
  return {network, data.batches.front()};
}

void check_quantization_options(const Arguments& arguments, bool quantizes) {
  if (arguments.has("train") && (quantizes || arguments.has("data"))) {
    fail("{} is for inference, not for --train", quantizes ? "quantisation" : "--data");
  }
  for (const char* option : {"input", "inputs", "dim", "shape"}) {
    if (arguments.has("data") && arguments.has(option))
      fail("--data gives the inputs, so --{} has no effect", option);
  }
  for (const Option& option : calibration_options().options) {
    if (!quantizes && arguments.has(option.name))
      fail("--{} needs int8 or fp8 in --precision", option.name);
  }
}

bool has_16_bits(const Variant& variant) {
  return storage_of(precision_of(variant).second) != DType::F32;
}

/// The index of the first variant with the widest precision. Nothing if that is left between FP16
/// and BF16, of which one has more digits and the other more range.
std::optional<size_t> most_precise(const std::vector<Variant>& variants) {
  const auto has = [&](Precision precision) {
    return std::ranges::count(variants, std::pair(false, precision), precision_of) > 0;
  };
  const auto widest = std::ranges::min_element(variants, {}, precision_of);
  if (has_16_bits(*widest) && has(Precision::Fp16) && has(Precision::Bf16)) return std::nullopt;
  return widest - variants.begin();
}

/// A reference that is not timed.
Variant in_fp32(const Variant& variant) {
  return {"fp32", unpinned(variant.arguments).with("precision", "fp32").with("tune", "off")};
}

ReadyStep step_of(const Variant& variant, const Subject& subject,
                  const std::shared_ptr<Backend>& backend) {
  ReadyStep step = variant.arguments.has("train")
                       ? build_step(variant.arguments, backend)
                       : build_step(variant.arguments, subject.network, subject.inputs, backend);
  if (!variant.quantized.empty()) step.record.precision = variant.quantized;
  return step;
}

/// What a step gives.
struct Results {
  std::vector<Tensor> values;
  /// A single layer takes its input in the layout that it runs in. Its NCHW and NHWC variants read
  /// the same random numbers as different tensors, so their outputs cannot be compared.
  bool is_single_layer_in_nchw;

  explicit Results(const ReadyStep& step)
      : values(results_of(step)),
        is_single_layer_in_nchw(is_single_layer(step.record.model) &&
                                setting(step.record, "layout") == "nchw") {}
};

/// Call this before any timing, since further training steps change the weights.
void measure_output_errors(const std::vector<ReadyStep>& steps, const Results& expected,
                           Comparison& comparison) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (i == comparison.reference) continue;
    const Results found(steps[i]);
    if (found.is_single_layer_in_nchw == expected.is_single_layer_in_nchw)
      comparison.runs[i].output_error = worst_error(found.values, expected.values);
  }
}

void measure_times(std::vector<ReadyStep>& steps, const TimingOptions& timing) {
  std::vector<Recording*> recordings;
  for (ReadyStep& step : steps) {
    progress("warming up");
    time_step(step, {timing.warmup_seconds, 0});
    recordings.push_back(&step.executable->recording());
  }
  const SharingWatch watch(steps.front().executable->device());
  const std::vector<StepTime> times = time_interleaved(recordings, timing.duration_seconds);
  const bool was_shared = watch.was_shared();
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].record.step = times[i];
    steps[i].record.device_was_shared = was_shared;
    time_ops(steps[i]);
    steps[i].record.findings = find_problems(steps[i].record);
  }
}

/// Whether the two differ in precision, and not in the model.
bool is_narrower(const Variant& variant, const Variant& reference) {
  return variant.arguments.operands == reference.arguments.operands &&
         precision_of(variant) != precision_of(reference);
}

Run run_of(const Variant& variant) {
  const double usual = usual_tolerance(variant);
  // A gradient passes through all the layers twice, and a ReLU that flips changes it by much.
  return {.name = variant.name,
          .tolerance = variant.arguments.number("rtol", usual),
          .gradient_tolerance = variant.arguments.number("rtol", std::sqrt(usual)),
          .is_quantized = !variant.quantized.empty()};
}

std::vector<Variant> read_variants(const Arguments& arguments) {
  std::vector<Variant> variants = variants_of(arguments, true);
  const std::string precision = arguments.text("precision", "fp16");
  if (variants.size() == 1 &&
      (!arguments.has("precision") || (arguments.has("find-fp32") && precision != "fp32"))) {
    variants = variants_of(arguments.with("precision", "fp32," + precision), true);
  }
  if (variants.size() == 1) {
    fail(
        "there is nothing to compare: give two values, as in --precision fp32,fp16 or --tune "
        "off,on");
  }
  return variants;
}

/// Adds a variant for each narrow one that needs some of its layers in FP32.
void find_fp32(std::vector<Variant>& variants, std::vector<Subject>& subjects,
               const Variant& reference, VariantErrors& errors, Comparison& comparison) {
  bool has_searched = false;
  for (size_t i = 0, given = variants.size(); i < given; ++i) {
    if (!is_narrower(variants[i], reference) || !variants[i].quantized.empty()) continue;
    has_searched = true;
    const Fp32Layers found = errors.find_fp32(variants[i], subjects[i], comparison.runs[i]);
    comparison.runs[i].fp32_layers = found;
    if (found.nodes.empty()) continue;
    comparison.runs[i].mended = variants.size();
    variants.push_back(
        {variants[i].name + " + fp32", variants[i].arguments.with("keep-fp32", found.pattern())});
    subjects.push_back(subjects[i]);
    comparison.runs.push_back(run_of(variants.back()));
  }
  if (!has_searched)
    fail(
        "--find-fp32 needs tf32, fp16 or bf16 beside a wider precision, as in --precision "
        "fp32,fp16");
}

Comparison run_variants(const Arguments& arguments) {
  std::vector<Variant> variants = read_variants(arguments);
  const TimingOptions timing = read_timing(arguments);
  const bool quantizes =
      std::ranges::any_of(variants, [](auto& one) { return !one.quantized.empty(); });
  check_quantization_options(arguments, quantizes);
  if (arguments.has("find-fp32") && arguments.has("keep-fp32"))
    fail("--find-fp32 searches for the value of --keep-fp32, so give only one of them");
  Comparison comparison{.reference = most_precise(variants),
                        .interleaved = true,
                        .lacks_data = quantizes && !arguments.has("data")};
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  std::vector<Subject> subjects;
  for (Variant& variant : variants) {
    comparison.runs.push_back(run_of(variant));
    // A CPU only emulates 16 bits, which would hide what 8 bits gain.
    if (!variant.quantized.empty() && !backend->target().is_gpu)
      variant.arguments.options.erase("precision");
    subjects.push_back(subject_of(variant, quantizes, backend));
  }
  const std::optional<size_t> index = comparison.reference;
  const Variant reference = index ? variants[*index] : in_fp32(variants[0]);
  const Subject original = index ? subjects[*index] : subject_of(reference, quantizes, backend);
  VariantErrors errors(reference, original, backend);
  if (arguments.has("find-fp32")) find_fp32(variants, subjects, reference, errors, comparison);

  // An untimed reference goes first, so that its memory is free again for the variants.
  std::optional<Results> expected;
  if (!index) expected.emplace(step_of(reference, original, backend));
  std::vector<ReadyStep> steps;
  for (size_t i = 0; i < variants.size(); ++i)
    steps.push_back(step_of(variants[i], subjects[i], backend));
  if (!expected) expected.emplace(steps[index.value()]);
  measure_output_errors(steps, *expected, comparison);
  comparison.may_reference_have_overflowed =
      has_16_bits(reference) && !std::ranges::all_of(expected->values, is_finite);
  measure_times(steps, timing);
  for (size_t i = 0; i < steps.size(); ++i) comparison.runs[i].record = std::move(steps[i].record);
  steps.clear();
  for (size_t i = 0; i < variants.size(); ++i) {
    Run& run = comparison.runs[i];
    if (!run.output_error || !is_narrower(variants[i], reference)) continue;
    // With one launch the output error is the layer's, so probe only to explain a large one.
    if (run.record.ops.size() > 1 || *run.output_error > run.tolerance)
      errors.examine(variants[i], subjects[i], run);
  }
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
  std::vector<OptionGroup> groups = run_options();
  groups.insert(
      groups.begin(),
      {"Comparison",
       {{"all", "", "List every layer, in the order in which they run"},
        {"rtol", "X",
         "The relative error at which a layer has lost accuracy (0.01; bf16: 0.08; 8 bits: 0.25)"},
        {"find-fp32", "",
         "Search for a few layers that, kept in FP32, bring a narrow precision within --rtol"},
        {"fail-if-slower", "PCT", "Exit with 1 if a run is this much slower than the first"}}});
  groups.push_back(report_options());
  return {.name = "compare",
          .summary = "Set precisions, options or saved profiles side by side, layer by layer",
          .operands = "MODEL... | A.json B.json",
          .least_operands = 1,
          .most_operands = 16,
          .examples = {"netlap compare resnet50 --batch 64 --precision fp32,tf32,fp16,bf16",
                       "netlap compare model.onnx --precision fp16 --tensor-ops off,on",
                       "netlap compare model.onnx --precision fp16,int8,fp8 --data images/",
                       "netlap compare before.json after.json --fail-if-slower 5"},
          .groups = std::move(groups),
          .run = compare};
}

}  // namespace netlap
