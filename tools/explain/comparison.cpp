#include "tools/explain/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tools/explain/layers.h"
#include "tools/explain/suggestion.h"
#include "tools/explain/warnings.h"
#include "tools/report/profile_figures.h"
#include "tools/report/profile_report.h"

namespace netlap {
namespace {

constexpr Align kRight = Align::Right;
constexpr ptrdiff_t kLayersShown = 5;  ///< of those that gained, and again of the others

std::vector<std::string> warnings_of(const Comparison& comparison) {
  std::set<std::string> warnings;
  if (comparison.lacks_data) {
    warnings.insert(
        "Without --data, the 8-bit layers were calibrated on the one batch that was timed, so only "
        "their times mean anything.");
  }
  if (std::ranges::any_of(comparison.runs, &Run::is_quantized) &&
      comparison.runs[0].record.device.kind == DeviceKind::Cpu) {
    warnings.insert(
        "A CPU emulates 16-bit floats and FP8, and runs the float layers of an 8-bit model in "
        "FP32. "
        "The errors hold for a GPU, but the speed-ups do not.");
  }
  // A model may give infinities by design, as for masked scores, and all runs then agree on them.
  const auto is_blamed = [](const Run& run) { return std::isinf(run.output_error.value_or(0)); };
  if (comparison.may_reference_have_overflowed && std::ranges::any_of(comparison.runs, is_blamed)) {
    warnings.insert(
        "The reference has 16 bits, and its own results are not finite, so it may be the one at "
        "fault. Include fp32 in --precision.");
  }
  std::map<std::string, std::vector<std::string>> runs_with;
  for (const Run& run : comparison.runs) {
    for (const std::string& warning : warnings_of(run.record))
      runs_with[warning].push_back(run.name);
    // A single layer declares its input in the layout that it runs in.
    if (comparison.interleaved && run.record.model == comparison.runs[0].record.model) continue;
    for (const std::string& warning : mismatches(comparison.runs[0].record, run.record)) {
      warnings.insert(warning);
    }
  }
  for (const auto& [warning, names] : runs_with)
    warnings.insert(join(names, ", ") + ": " + warning);
  return {warnings.begin(), warnings.end()};
}

std::map<std::string, double> errors_by_node(const Run& run) {
  std::map<std::string, double> errors;
  for (const LayerError& layer : run.accuracy.layers) errors[layer.node] = layer.error;
  return errors;
}

/// The error of the layer's last probed node.
std::optional<double> error_of(const LayerChange& change, const std::map<std::string, double>& of) {
  if (change.phase != Phase::Forward || !change.after.main()) return {};
  std::optional<double> error;
  for (const std::string& node : change.after.main()->nodes()) {
    if (const auto found = of.find(node); found != of.end()) error = found->second;
  }
  return error;
}

Cell time_cell(const LayerWork& work) {
  return work.ops.empty() ? Cell() : Cell::seconds(work.seconds());
}

Cell speedup_cell(const LayerChange& change) {
  const bool both = change.before.seconds() > 0 && change.after.seconds() > 0;
  return both ? Cell::ratio(change.before.seconds() / change.after.seconds()) : Cell();
}

Cell error_cell(std::optional<double> error) { return error ? Cell::error(*error) : Cell(); }

/// The share of the convolution and matrix-product FLOPs that is done on tensor cores.
Cell tensor_core_cell(const ProfileRecord& record) {
  double all = 0;
  double on = 0;
  for (const OpRecord& op : record.ops) {
    all += op.is_product() ? op.info.flops : 0;
    on += op.is_product() && op.info.tensor_cores ? op.info.flops : 0;
  }
  return all > 0 ? Cell(fmt::format("{:.0f}%", 100 * on / all), 100 * on / all) : Cell();
}

Sheet summary_of(const Comparison& comparison) {
  const auto& runs = comparison.runs;
  const bool on_gpu = runs[0].record.device.kind == DeviceKind::Cuda;
  const bool errors = std::ranges::any_of(runs, [](auto& run) { return !!run.output_error; });
  Sheet sheet{{{"", Align::Left, 20}, {"step", kRight}, {"speed-up", kRight}, {"memory", kRight}}};
  if (on_gpu) sheet.columns.push_back({"on tensor cores", kRight});
  if (errors)
    sheet.columns.push_back({runs[0].record.training ? "loss error" : "output error", kRight});
  const bool gradients = std::ranges::any_of(runs, [](auto& run) { return !!run.gradients; });
  if (gradients) sheet.columns.push_back({"gradient error", kRight});
  for (const Run& run : runs) {
    const Speedup speedup = comparison.speedup(run);
    std::vector<Cell> row = {
        run.name, Cell::seconds(run.record.step.median),
        Cell(&run == runs.data() ? "baseline" : to_string(speedup), speedup.ratio),
        Cell::bytes(run.record.peak_bytes())};
    if (on_gpu) row.push_back(tensor_core_cell(run.record));
    const bool is_reference = comparison.reference && &run == &runs[*comparison.reference];
    if (errors) row.push_back(is_reference ? Cell("reference", 0) : error_cell(run.output_error));
    if (gradients) row.push_back(run.gradients ? Cell::error(run.gradients->worst_error) : Cell());
    sheet.rows.push_back(std::move(row));
  }
  return sheet;
}

const char* verb_for(LossKind kind) {
  if (kind == LossKind::Rounding) return "lose accuracy";
  return kind == LossKind::Overflow ? "overflow" : "underflow";
}

/// For an error that built up over many layers.
std::string remedy_for_rounding(const Run& run) {
  if (!run.fp32_layers) {
    return "Let --find-fp32 search for the layers that need FP32, or raise --rtol if the task "
           "allows it";
  }
  return "See below what --find-fp32 found, or raise --rtol if the task allows it";
}

void add_gradient_loss(Report& report, const Run& run) {
  if (!run.gradients) return;
  if (const auto& overflow = run.gradients->mended_overflow) {
    report.callout(
        fmt::format(
            "In {}, the first layer whose gradients overflow at the initial loss scale is {}",
            run.name, overflow->at.layer),
        {{"remedy", fmt::format("None is needed: training skips steps until the scale is {:g}.",
                                run.gradients->loss_scale)}});
  }
  if (!run.gradients->first_loss) return;
  const AccuracyLoss& loss = *run.gradients->first_loss;
  std::string remedy = remedy_for_rounding(run);
  if (loss.kind != LossKind::Rounding && run.record.precision == "fp16") {
    remedy = fmt::format("Use a {} --loss-scale, or bf16, which has the range of FP32",
                         loss.kind == LossKind::Overflow ? "smaller" : "larger");
  }
  report.callout(fmt::format("In {}, the first layer whose gradients {} is {}", run.name,
                             verb_for(loss.kind), loss.at.layer),
                 {{"cause", loss.cause}, {"remedy", remedy + '.'}});
}

/// The time that a run's layers in FP32 add to its step.
double cost_of_fp32(const Comparison& comparison, const Run& run) {
  return run.mended ? comparison.runs[*run.mended].record.step.median - run.record.step.median : 0;
}

void add_fp32_layers(Report& report, const Comparison& comparison, const Run& run) {
  if (!run.fp32_layers) return;
  const double tolerance = run.record.training ? run.gradient_tolerance : run.tolerance;
  if (!run.mended) {
    return report.callout(
        run.fp32_layers->suffice
            ? fmt::format("{} is within {:g} as it is, so no layer needs FP32", run.name, tolerance)
            : fmt::format("{} is not within {:g} even with every layer in FP32", run.name,
                          tolerance));
  }
  const Run& mended = comparison.runs[*run.mended];
  const Speedup speedup = speedup_of(run.record.step, mended.record.step, true);
  const double cost = cost_of_fp32(comparison, run);
  report.callout(
      fmt::format("{} is within {:g} with {} of its {} layers in FP32", run.name, tolerance,
                  run.fp32_layers->nodes.size(), run.fp32_layers->layers_in_all),
      {{"option", shell_option("keep-fp32", run.fp32_layers->pattern())},
       {"cost", speedup.within_noise() || cost <= 0
                    ? "none that could be measured"
                    : fmt::format("{} a step, or {:.1f}%", format_seconds(cost),
                                  100 * cost / run.record.step.median)}});
}

Json pattern_json(const Run& run) {
  return run.fp32_layers && run.fp32_layers->suffice ? Json(run.fp32_layers->pattern()) : Json();
}

void add_loss(Report& report, const Run& run) {
  if (!run.accuracy.first_loss) return;
  const AccuracyLoss& loss = *run.accuracy.first_loss;
  const std::string headline = fmt::format("In {}, the first layer to {} is {}", run.name,
                                           verb_for(loss.kind), loss.at.layer);
  std::string remedy =
      fmt::format("Keep it in FP32 with {}", shell_option("keep-fp32", loss.keep_fp32));
  if (loss.keep_fp32.empty()) remedy = remedy_for_rounding(run);
  if (loss.kind != LossKind::Rounding) remedy += ", or use bf16, which has the range of FP32";
  if (run.is_quantized)
    remedy = "netlap quantize --max-error finds the layers that are better left in floats";
  if (!run.record.training && run.output_error && *run.output_error <= run.tolerance) {
    remedy = "None is needed for these inputs: the error does not reach the outputs";
  }
  report.callout(headline, {{"cause", loss.cause}, {"remedy", remedy + '.'}});
}

std::string verdict(const Comparison& comparison, const Run& run) {
  const Speedup speedup = comparison.speedup(run);
  const std::string& baseline = comparison.runs[0].name;
  if (speedup.within_noise() || std::abs(speedup.ratio - 1) < 0.005) {
    return fmt::format("{} and {} have the same speed, within noise", run.name, baseline);
  }
  const bool faster = speedup.ratio > 1;
  return fmt::format("{} is {} {} than {}", run.name,
                     Cell::ratio(faster ? speedup.ratio : 1 / speedup.ratio).text,
                     faster ? "faster" : "slower", baseline);
}

/// "48 layers gained 12.1 ms, 3 stayed the same, 2 lost 300 us."
std::string tally(const std::vector<LayerChange>& changes) {
  int gainers = 0;
  int losers = 0;
  double gained = 0;
  double lost = 0;
  for (const LayerChange& change : changes) {
    gainers += change.gained();
    losers += change.lost();
    gained += change.gained() ? change.saved_seconds() : 0;
    lost -= change.lost() ? change.saved_seconds() : 0;
  }
  const auto by = [](double seconds) { return seconds > 0 ? ' ' + format_seconds(seconds) : ""; };
  return fmt::format("Of {} layers, {} gained{}, {} stayed within 10% and {} lost{}.",
                     changes.size(), gainers, by(gained), std::ssize(changes) - gainers - losers,
                     losers, by(lost));
}

/// Moves the largest gains to the front, then the layers furthest from having gained, and returns
/// how many those are. The rest follow in the same two orders.
size_t rank(std::vector<LayerChange>& changes) {
  std::ranges::stable_sort(changes, std::greater(), [](const LayerChange& change) {
    return std::pair(change.gained(), std::abs(change.before.seconds() -
                                               LayerChange::kNoise * change.after.seconds()));
  });
  const auto others = std::ranges::partition_point(changes, &LayerChange::gained);
  const ptrdiff_t gainers = std::min(others - changes.begin(), kLayersShown);
  const ptrdiff_t rest = std::min(changes.end() - others, kLayersShown);
  std::rotate(changes.begin() + gainers, others, others + rest);
  return gainers + rest;
}

void add_layers(Report& report, const Comparison& comparison, const Run& run, bool all_layers) {
  const Run& baseline = comparison.runs[0];
  report.heading(verdict(comparison, run));
  std::vector<LayerChange> changes = match_layers(baseline.record, run.record);
  if (changes.empty()) return;
  if (changes.size() > 1) report.paragraph(tally(changes));
  const size_t shown = all_layers ? changes.size() : rank(changes);
  const std::map<std::string, double> errors = errors_by_node(run);
  Sheet sheet{{{"layer", Align::Left, 16},
               {shortened(baseline.name, 24), kRight},
               {shortened(run.name, 24), kRight},
               {"speed-up", kRight}}};
  if (!errors.empty()) sheet.columns.push_back({"error", kRight});
  sheet.columns.push_back({"why", Align::Left, 48});
  for (const LayerChange& change : changes) {
    std::vector<Cell> row = {change.label(), time_cell(change.before), time_cell(change.after),
                             speedup_cell(change)};
    if (!errors.empty()) row.push_back(error_cell(error_of(change, errors)));
    row.emplace_back(change.why);
    sheet.rows.push_back(std::move(row));
  }
  report.sheet(sheet, shown);
}

std::string title_of(const Comparison& comparison) {
  const ProfileRecord& first = comparison.runs[0].record;
  const bool alike = std::ranges::all_of(comparison.runs, [&](const Run& run) {
    return run.record.model == first.model && run.record.training == first.training &&
           run.record.batch == first.batch;
  });
  if (!alike || first.model.empty()) {
    return join(comparison.runs, " against ", [](const Run& run) { return run.name; });
  }
  return fmt::format("{}: {}, batch {}", first.model, first.training ? "training" : "inference",
                     first.batch);
}

Json loss_json(const std::optional<AccuracyLoss>& loss) {
  if (!loss) return {};
  return Json::object(
      {{"layer", loss->at.layer},
       {"node", loss->at.node},
       {"kind", loss->kind == LossKind::Rounding ? "accuracy" : verb_for(loss->kind)},
       {"error", loss->at.error},
       {"cause", loss->cause},
       {"keep_fp32", loss->keep_fp32}});
}

Json run_json(const Comparison& comparison, const Run& run) {
  const Speedup speedup = comparison.speedup(run);
  const double spread = &run == comparison.runs.data() ? 1 : speedup.spread.value_or(NAN);
  const std::map<std::string, double> errors = errors_by_node(run);
  const auto layer_json = [&](const LayerChange& change) {
    return Json::object({{"layer", change.layer},
                         {"phase", name_of(change.phase)},
                         {"baseline_ms", change.before.seconds() * 1e3},
                         {"ms", change.after.seconds() * 1e3},
                         {"error", error_of(change, errors)},
                         {"why", change.why}});
  };
  Json json = to_json(run.record);
  json.add("name", run.name);
  json.add("speedup", Json::object({{"ratio", speedup.ratio},
                                    {"low", speedup.ratio / spread},
                                    {"high", speedup.ratio * spread}}));
  json.add("output_error", run.output_error);
  json.add("outputs_finite", run.output_error ? Json(std::isfinite(*run.output_error)) : Json());
  json.add("first_loss", loss_json(run.accuracy.first_loss));
  if (run.gradients) {
    json.add("gradient_error", run.gradients->worst_error);
    json.add("loss_scale", run.gradients->loss_scale);
    json.add("mended_overflow", loss_json(run.gradients->mended_overflow));
    json.add("first_gradient_loss", loss_json(run.gradients->first_loss));
  }
  if (run.fp32_layers) {
    json.add("keep_fp32", pattern_json(run));
    json.add("keep_fp32_cost_ms", cost_of_fp32(comparison, run) * 1e3);
  }
  json.add("layers",
           &run == comparison.runs.data()
               ? Json::array()
               : Json::array(match_layers(comparison.runs[0].record, run.record), layer_json));
  return json;
}

}  // namespace

Report report_of(const Comparison& comparison, bool all_layers) {
  Report report(title_of(comparison));
  report.facts(setup_facts(comparison.runs[0].record));
  for (const std::string& warning : warnings_of(comparison)) report.callout("Warning: " + warning);
  report.sheet(summary_of(comparison));
  if (!comparison.reference) report.paragraph("The errors are against an untimed run in FP32.");
  for (const Run& run : comparison.runs) {
    add_loss(report, run);
    add_gradient_loss(report, run);
    add_fp32_layers(report, comparison, run);
  }
  for (size_t i = 1; i < comparison.runs.size(); ++i) {
    add_layers(report, comparison, comparison.runs[i], all_layers);
  }
  for (const Run& run : comparison.runs) add_figures(report, run.record, " of " + run.name);
  return report;
}

Sheet sheet_of(const Comparison& comparison) {
  Sheet sheet{{{"run"}, {"layer"}, {"baseline"}, {"time"}, {"speed-up"}, {"error"}, {"why"}}};
  const Run& baseline = comparison.runs[0];
  for (const Run& run : comparison.runs) {
    sheet.rows.push_back({run.name, "(step)", Cell::seconds(baseline.record.step.median),
                          Cell::seconds(run.record.step.median),
                          Cell::ratio(comparison.speedup(run).ratio),
                          error_cell(run.output_error)});
    if (&run == &baseline) continue;
    const std::map<std::string, double> errors = errors_by_node(run);
    for (const LayerChange& change : match_layers(baseline.record, run.record)) {
      sheet.rows.push_back({run.name, change.label(), time_cell(change.before),
                            time_cell(change.after), speedup_cell(change),
                            error_cell(error_of(change, errors)), change.why});
    }
  }
  return sheet;
}

Json to_json(const Comparison& comparison) {
  const auto one = [&](const Run& run) { return run_json(comparison, run); };
  Json json = Json::object({{"schema", kSchema},
                            {"interleaved", comparison.interleaved},
                            {"warnings", warnings_of(comparison)},
                            {"runs", Json::array(comparison.runs, one)}});
  const auto searched =
      std::ranges::find_if(comparison.runs, [](const Run& run) { return !!run.fp32_layers; });
  if (searched != comparison.runs.end()) json.add("keep_fp32", pattern_json(*searched));
  return json;
}

}  // namespace netlap
