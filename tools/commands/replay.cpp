#include "ops/launch/open_backend.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/saved_choices.h"
#include "tools/replay/framework_findings.h"
#include "tools/replay/summary.h"

namespace netlap {
namespace {

/// The default tolerance of the lowest precision that the framework or netlap uses.
double tolerance_for(const replay::Capture& capture, Precision precision) {
  double tolerance =
      std::max(replay::default_tolerance(capture.precision), replay::default_tolerance(precision));
  for (const Signature& output : capture.network.outputs()) {
    if (!is_16_bit_float(output.dtype)) continue;
    const Precision own = output.dtype == DType::F16 ? Precision::Fp16 : Precision::Bf16;
    tolerance = std::max(tolerance, replay::default_tolerance(own));
  }
  return tolerance;
}

Status run_replay(const Arguments& arguments) {
  CompileOptions options = read_compile_options(arguments);
  const TimingOptions timing = read_timing(arguments);
  const replay::Capture capture = replay::load_capture(arguments.operands[0]);
  if (!arguments.has("precision")) options.precision = capture.precision;
  const double tolerance =
      arguments.number("tolerance", tolerance_for(capture, options.precision), 1e-16);

  auto [verdict, step] =
      replay::rerun(capture, open_backend(read_device(arguments)), options, tolerance);
  save_choices(arguments, step.executable->program());
  step.record.model = capture.name;
  if (options.precision != Precision::Own) step.record.precision = name_of(options.precision);
  time_step(step, timing);
  time_ops(step);

  const replay::FrameworkRun* framework = capture.framework ? &*capture.framework : nullptr;
  replay::Summary summary{capture, verdict, step.record,
                          replay::times_by_module(step.record, framework)};
  if (framework) summary.findings = replay::framework_findings(*framework);
  const Report report = replay::make_report(summary, arguments.has("all") ? SIZE_MAX : 15);
  print_text(report.text());
  write_reports(arguments, report, replay::module_sheet(summary));
  write_json(arguments, replay::to_json(summary));
  return verdict.agrees() ? Status::Done : Status::CheckFailed;
}

}  // namespace

Command replay_command() {
  const OptionGroup own = {
      "Replay",
      {{"tolerance", "X", "Relative error allowed in outputs (1e-4 in FP32, 1e-2 in FP16)"},
       {"all", "", "List every module, not only those with the largest gaps"}}};
  return {.name = "replay",
          .summary = "Rerun a step captured from a framework, and compare numbers and times",
          .operands = "DIR",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap replay capture/", "netlap replay capture/ --html replay.html"},
          .groups = {own, device_options(), precision_options(), tuning_options(), timing_options(),
                     report_options()},
          .run = run_replay};
}

}  // namespace netlap
