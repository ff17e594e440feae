#include <cmath>

#include "tools/explain/warnings.h"
#include "tools/replay/summary.h"
#include "tools/report/profile_report.h"

namespace netlap::replay {
namespace {

std::string describe(const Check& check) {
  const std::string name = check.kind == "activation" ? "its result" : '"' + check.tensor + '"';
  if (!std::isfinite(check.error))
    return name + " differs in shape or in which elements are finite";
  return fmt::format("{} has a relative error of {:.1e}, where {:.1e} is allowed", name,
                     check.error, check.tolerance);
}

void add_tally(Report::Facts& facts, const std::string& title, const Checks& checks) {
  if (checks.empty()) return;
  facts.emplace_back(title, fmt::format("{} of {} agree; at worst {}",
                                        std::ranges::count_if(checks, &Check::agrees),
                                        checks.size(), describe(worst(checks))));
}

void add_divergence(Report& report, const Verdict& verdict, const Check& first) {
  Report::Facts details = {{first.kind, describe(first)}};
  if (verdict.probed && first.kind == "activation" &&
      &first != verdict.probed->activations.data()) {
    const Check& before = *(&first - 1);
    details.emplace_back("before it",
                         fmt::format("{} agrees, to {:.1e}", before.layer, before.error));
  }
  if (verdict.probed && first.kind != "activation") {
    details.emplace_back("modules", "the result of every module agrees");
  }
  if (!verdict.probed) details.emplace_back("modules", "the capture has no intermediate results");
  if (verdict.probed && verdict.probed->changes_result) {
    details.emplace_back(
        "note",
        "the mismatch disappears when intermediate results are stored and tuning is off, which "
        "points to a fusion or a tuned kernel in netlap, not to the framework");
  }
  report.callout(first.layer.empty() ? "The results disagree"
                                     : "The first layer that diverges is " + first.layer,
                 details);
}

void add_numbers(Report& report, const Summary& summary) {
  const Verdict& verdict = summary.verdict;
  report.heading("Numbers");
  Report::Facts facts;
  add_tally(facts, "outputs", verdict.outputs);
  add_tally(facts, "gradients", verdict.gradients);
  add_tally(facts, "updates", verdict.updates);
  report.facts(facts);
  if (const Check* first = verdict.first_divergence()) {
    add_divergence(report, verdict, *first);
  } else {
    report.callout("The results agree");
  }
  if (!verdict.probed) return;
  Sheet layers{{{"layer"}, {"error", Align::Right}, {"allowed", Align::Right}, {"agrees"}}};
  for (const Check& check : verdict.probed->activations) {
    layers.rows.push_back({check.layer, Cell::error(check.error), Cell::error(check.tolerance),
                           check.agrees() ? "yes" : "no"});
  }
  report.only(kHtml, [&] {
    report.heading("Error by layer");
    report.sheet(layers);
  });
}

void add_times(Report& report, const Summary& summary, size_t most_rows) {
  const ProfileRecord& profile = summary.profile;
  const std::optional<FrameworkRun>& framework = summary.capture.framework;
  Sheet steps{{{""},
               {"step", Align::Right},
               {"min", Align::Right},
               {"p95", Align::Right},
               {"in kernels", Align::Right},
               {"on", Align::Left, 12}}};
  const auto add = [&](const std::string& name, const StepTime& step, std::optional<double> kernels,
                       const std::string& device) {
    steps.rows.push_back({name, Cell::seconds(step.median), Cell::seconds(step.min),
                          Cell::seconds(step.p95), kernels ? Cell::seconds(*kernels) : Cell(),
                          device});
  };
  std::vector<std::string> disturbed;
  const auto add_captured = [&](const std::string& name, const StepTime& step,
                                std::optional<double> kernels) {
    if (is_disturbed(step)) disturbed.push_back(name);
    add(name, step, kernels, framework->device);
  };
  if (framework) {
    add_captured(framework->name, framework->step, framework->kernel_seconds());
    if (const auto& compiled = framework->compiled) {
      add_captured(framework->name + ", compiled", compiled->step, compiled->kernel_seconds);
    }
  }
  add("netlap", profile.step, profile.op_seconds(), profile.device.name);
  report.heading("Time");
  report.sheet(steps);
  if (!disturbed.empty()) {
    report.callout(fmt::format(
        "Warning: The timings of {} cannot be trusted: the median step takes far longer than the "
        "fastest. Time it again when the machine is quiet.",
        join(disturbed, " and ")));
  }
  // The framework's step also holds the time between its kernels, so only more than it is suspect.
  constexpr double kMostInKernels = 1.25;
  if (framework && framework->kernel_seconds() > kMostInKernels * framework->step.median) {
    report.callout(
        fmt::format("Warning: The modules' times in {} cannot be trusted: its kernels took far "
                    "longer under its "
                    "profiler than its whole step does without.",
                    framework->name));
  }
  for (const std::string& warning : warnings_of(profile)) {
    report.callout("Warning: netlap: " + warning);
  }
  if (framework && (framework->gpu ? framework->device != profile.device.name
                                   : profile.device.kind != DeviceKind::Cpu)) {
    report.paragraph("The two ran on different devices, so their times do not compare.");
  }
  report.heading(framework ? "Modules, the largest gap first" : "Layers, the slowest first");
  report.sheet(module_sheet(summary), most_rows);
}

/// "layer1.0.conv1 + bn1 + relu": a module omits the parent that it shares with the one before.
std::string label_of(const ModuleTimes& row) {
  if (row.phase == Phase::Update) return "(optimizer)";
  std::string parent;
  return join(row.modules, " + ", [&](const std::string& module) -> std::string {
    if (module.empty()) return "(model)";
    if (module + '.' == parent) return "(own code)";
    const size_t start = module.rfind('.') + 1;
    const bool is_sibling =
        std::exchange(parent, module.substr(0, start)) == module.substr(0, start);
    return is_sibling ? module.substr(start) : module;
  });
}

/// Only those that take at least 5% of the time.
std::string kernel_names(Work work) {
  std::erase_if(work.kernels, [&](const KernelTime& k) { return k.seconds < work.seconds / 20; });
  return join(work.kernels, ", ", [](const KernelTime& kernel) { return kernel.name; });
}

/// The settings that are on, or have a value.
std::string describe_settings(const FrameworkRun& run) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : run.settings.members()) {
    const bool for_gpu = key.starts_with("tf32") || key.starts_with("cud");
    const bool shown_elsewhere =
        key == "name" || key == "version" || key == "device" || key == "gpu";
    if (value.is_null() || shown_elsewhere || (for_gpu && !run.gpu)) continue;
    parts.push_back(key + "=" + (value.is_text() ? value.text() : value.dump(false)));
  }
  return fmt::format("{}; {}", run.version, join(parts, ", "));
}

}  // namespace

Sheet module_sheet(const Summary& summary) {
  const std::optional<FrameworkRun>& framework = summary.capture.framework;
  const bool training = summary.profile.training;
  Sheet sheet{{{"modules", Align::Left, 30}}};
  std::vector<Column>& columns = sheet.columns;
  if (training) columns.push_back({"phase"});
  if (framework) columns.push_back({framework->name, Align::Right});
  columns.push_back({"netlap", Align::Right});
  if (framework) columns.push_back({framework->name + " kernels", Align::Left, 16, 1});
  columns.push_back({"netlap kernels", Align::Left, 16, 2});
  for (const ModuleTimes& row : summary.modules) {
    std::vector<Cell>& cells = sheet.rows.emplace_back(1, label_of(row));
    if (training) cells.emplace_back(std::string(name_of(row.phase)));
    if (framework) cells.push_back(Cell::seconds(row.framework.seconds));
    cells.push_back(Cell::seconds(row.netlap.seconds));
    if (framework) cells.emplace_back(kernel_names(row.framework));
    cells.emplace_back(kernel_names(row.netlap));
  }
  return sheet;
}

Report make_report(const Summary& summary, size_t most_rows) {
  const Capture& capture = summary.capture;
  Report report(fmt::format("Replay of {}: {} in {}", capture.name,
                            capture.training ? "a training step" : "inference",
                            summary.profile.precision));
  Report::Facts facts;
  if (capture.framework) {
    facts.emplace_back(capture.framework->name, describe_settings(*capture.framework));
  }
  for (const std::string& note : capture.notes) facts.emplace_back("note", note);
  if (!facts.empty()) report.facts(facts);
  add_numbers(report, summary);
  add_times(report, summary, most_rows);
  if (!summary.findings.empty()) report.heading("Findings about " + capture.framework->name);
  for (const Finding& finding : summary.findings) {
    Report::Facts details = {{"remedy", finding.remedy}};
    if (!finding.op.empty()) details.emplace_back("most in", finding.op);
    report.callout(finding.cause, details);
  }
  report.only(kDocuments, [&] {
    report.heading("Setup");
    report.facts(setup_facts(summary.profile));
  });
  return report;
}

}  // namespace netlap::replay
