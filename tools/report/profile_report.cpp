#include "tools/report/profile_report.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tools/explain/warnings.h"
#include "tools/report/collective_report.h"
#include "tools/report/module_tree.h"
#include "tools/report/op_sheet.h"
#include "tools/report/profile_figures.h"
#include "tools/report/remedy_report.h"

namespace netlap {
namespace {

constexpr size_t kSlowestShown = 10;
constexpr size_t kCopiesShown = 5;

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Sums over a group of ops.
struct Totals {
  int64_t ops = 0;
  double seconds = 0;
  std::array<double, 3> seconds_by_phase{};
  double running_seconds = 0;
  double flops = 0;
  double bytes = 0;

  void add(const OpRecord& op) {
    ++ops;
    seconds += op.seconds;
    seconds_by_phase[static_cast<size_t>(op.phase())] += op.seconds;
    running_seconds += op.running_seconds();
    flops += op.info.flops;
    bytes += static_cast<double>(op.info.bytes);
  }

  double seconds_in(Phase phase) const { return seconds_by_phase[static_cast<size_t>(phase)]; }
};

Totals totals_of(const ProfileRecord& record) {
  Totals all;
  for (const OpRecord& op : record.ops) all.add(op);
  return all;
}

/// The totals of the ops with each key, the slowest first.
template <class KeyOf>
auto totals_by(const ProfileRecord& record, KeyOf key_of) {
  using Key = decltype(key_of(OpRecord{}));
  std::map<Key, Totals> sums;
  for (const OpRecord& op : record.ops) sums[key_of(op)].add(op);
  std::vector<std::pair<Key, Totals>> sorted(sums.begin(), sums.end());
  std::ranges::stable_sort(sorted, {}, [](const auto& entry) { return -entry.second.seconds; });
  return sorted;
}

std::string title_of(const ProfileRecord& record) {
  const bool on_gpu = record.device.kind == DeviceKind::Cuda;
  return fmt::format("{}: {} in {}, batch {}, on {}{}", record.model,
                     record.training   ? "training"
                     : record.decoding ? "decoding"
                                       : "inference",
                     record.precision, record.batch, record.device.name,
                     on_gpu ? "" : ", " + counted(record.threads, "thread"));
}

std::string tuning_remark(double seconds) {
  return seconds > 0 ? "tuning took " + format_seconds(seconds) : "";
}

std::vector<Report::Metric> decoding_metrics(const Decoding& decoding, int64_t batch) {
  const StepTime& token = decoding.later_token;
  return {
      {"First token", format_seconds(decoding.first_token.median),
       "after a prompt of " + counted(decoding.prompt_tokens, "token")},
      {"Later tokens", format_seconds(token.median),
       fmt::format("min {}, p95 {}; {} tokens/s", format_seconds(token.min),
                   format_seconds(token.p95),
                   rate_cell(static_cast<double>(batch), token.median).text)},
      {"Cold start", format_seconds(decoding.cold_seconds),
       fmt::format("{}, for which {} compiled", counted(decoding.tokens.size(), "token"),
                   counted(decoding.plans, "plan") + (decoding.plans == 1 ? " was" : " were"))}};
}

Report::Metric new_shape_metric(const NewShape& shape, bool is_first) {
  const std::string input = shape.input.name + ' ' + to_string(shape.input.type.shape);
  const std::string tuning = tuning_remark(shape.tuning_seconds);
  return {is_first ? "A new shape" : "Another",
          shape.compile_seconds > 0 ? format_seconds(shape.compile_seconds) : "0 s",
          shape.compile_seconds > 0
              ? "to compile for " + input + (tuning.empty() ? "" : "; " + tuning)
              : "an earlier plan serves " + input};
}

std::vector<Report::Metric> metrics_of(const ProfileRecord& record) {
  const Totals all = totals_of(record);
  const StepTime& step = record.step;
  const std::string flop_rate = flop_rate_cell(record, all.flops, step.median).text;
  std::vector<Report::Metric> metrics = {
      {"Step", format_seconds(step.median),
       fmt::format("min {}, p95 {}, over {}", format_seconds(step.min), format_seconds(step.p95),
                   counted(step.samples.size(), "timing"))},
      {"Samples/s", rate_cell(static_cast<double>(record.batch), step.median).text,
       flop_rate.empty() ? "" : flop_rate + ' ' + flop_rate_column(record).title},
      {"Peak memory", format_bytes(record.peak_bytes()),
       fmt::format("activations {}, {} {}", format_bytes(record.arena_bytes),
                   record.training ? "weights and state" : "weights",
                   format_bytes(record.weight_bytes))},
      {"Sum of ops", format_seconds(all.seconds),
       fmt::format("{} {} the step; {}, timed by {}",
                   share_cell(std::abs(step.median - all.seconds), step.median).text,
                   all.seconds <= step.median ? "under" : "over", counted(record.ops.size(), "op"),
                   record.method)}};
  if (const Transfers& t = record.transfers; t.upload_bytes + t.download_bytes > 0) {
    metrics.push_back({"Transfers", format_seconds(t.upload_seconds + t.download_seconds),
                       fmt::format("not in the step: {} in, {} out", format_bytes(t.upload_bytes),
                                   format_bytes(t.download_bytes))});
  }
  metrics.push_back({"Compiled in", format_seconds(record.compile_seconds),
                     tuning_remark(record.tuning_seconds)});
  for (const NewShape& shape : record.new_shapes) {
    metrics.push_back(new_shape_metric(shape, &shape == record.new_shapes.data()));
  }
  if (record.decoding) {
    const std::vector<Report::Metric> first = decoding_metrics(*record.decoding, record.batch);
    metrics.insert(metrics.begin(), first.begin(), first.end());
  }
  return metrics;
}

Sheet kind_sheet(const ProfileRecord& record) {
  constexpr double kFullBar = 20;
  auto kinds =
      totals_by(record, [](const OpRecord& op) { return std::pair(op.phase(), op.info.op); });
  std::ranges::stable_sort(kinds, {}, [](const auto& entry) { return entry.first.first; });
  Sheet sheet{{{"Phase", Align::Left, 0, 1},
               {"Kind", Align::Left, 12},
               {"Ops", Align::Right},
               {"Time", Align::Right},
               {"Share", Align::Right},
               flop_rate_column(record),
               {"GB/s", Align::Right, 0, 5},
               {"", Align::Left, 0, 6, kTerminal}}};
  const double total = record.op_seconds();
  for (const auto& [key, kind] : kinds) {
    const double bar = total > 0 ? std::round(kFullBar * kind.seconds / total) : 0;
    sheet.rows.push_back({phase_cell(record, key.first), key.second, Cell::count(kind.ops),
                          Cell::seconds(kind.seconds), share_cell(kind.seconds, total),
                          flop_rate_cell(record, kind.flops, kind.running_seconds),
                          rate_cell(kind.bytes / 1e9, kind.running_seconds),
                          std::string(static_cast<size_t>(bar), '#')});
  }
  return sheet;
}

/// For training, where one layer's work is spread over the phases.
Sheet slowest_layer_sheet(const ProfileRecord& record) {
  auto layers = totals_by(record, [](const OpRecord& op) { return op.layer(); });
  layers.resize(std::min(layers.size(), kSlowestShown));
  Sheet sheet{{{"Layer", Align::Left, 16},
               {"Forward", Align::Right},
               {"Backward", Align::Right},
               {"Update", Align::Right, 0, 1},
               {"Share", Align::Right}}};
  for (const auto& [name, layer] : layers) {
    std::vector<Cell>& row = sheet.rows.emplace_back(1, name);
    for (const double seconds : layer.seconds_by_phase) {
      row.push_back(seconds > 0 ? Cell::seconds(seconds) : Cell());
    }
    row.push_back(share_cell(layer.seconds, record.op_seconds()));
  }
  return sheet;
}

/// By phase, and within it by layer, in the order in which the layers first run.
Ops grouped_by_layer(const ProfileRecord& record) {
  Ops ops = in_program_order(record);
  std::map<std::pair<Phase, std::string>, size_t> ranks;
  for (const OpRecord* op : ops) ranks.emplace(std::pair(op->phase(), op->layer()), ranks.size());
  std::ranges::stable_sort(ops, {}, [&](const OpRecord* op) {
    return std::pair(op->phase(), ranks.at({op->phase(), op->layer()}));
  });
  return ops;
}

void add_all_ops(Report& report, const ProfileRecord& record, const Ops& ops) {
  report.heading("All ops");
  report.sheet(op_sheet(record, ops));
}

/// The slowest, and then the copies and CPU fallbacks that are not among them.
void add_notable_ops(Report& report, const ProfileRecord& record) {
  Ops ops = slowest_first(record);
  if (ops.size() <= kSlowestShown) return report.sheet(op_sheet(record, ops));
  report.heading(
      fmt::format("Slowest {} of {} ops (--all lists every one)", kSlowestShown, ops.size()));
  report.sheet(op_sheet(record, {ops.begin(), ops.begin() + kSlowestShown}));
  ops.erase(ops.begin(), ops.begin() + kSlowestShown);
  std::erase_if(ops, [](const OpRecord* op) { return op->info.op != "Copy" && !op->info.on_host; });
  if (ops.empty()) return;
  const size_t copies = ops.size();
  ops.resize(std::min(copies, kCopiesShown));
  report.heading("Other copies and fallbacks" +
                 (copies > ops.size() ? fmt::format(" ({} of {})", ops.size(), copies) : ""));
  report.sheet(op_sheet(record, ops));
}

/// "layer1.0.conv2 and 3 more"; empty if the finding is about the whole step.
std::string subject_of(const Finding& finding, const ProfileRecord& record) {
  if (finding.op.empty()) return "";
  const auto op = std::ranges::find(record.ops, finding.op, &OpRecord::name);
  const size_t count = finding.rows.size();
  return (op != record.ops.end() ? op->layer() : finding.op) +
         (count > 1 ? fmt::format(" and {} more", count - 1) : "");
}

void add_warnings(Report& report, const ProfileRecord& record) {
  for (const std::string& warning : warnings_of(record)) report.callout("Warning: " + warning);
}

void add_findings(Report& report, const ProfileRecord& record) {
  report.only(record.findings.empty() ? kDocuments : kAllFormats,
              [&] { report.heading("Findings"); });
  report.only(kTerminal, [&] { add_warnings(report, record); });
  if (record.findings.empty()) {
    report.paragraph(warnings_of(record).empty() ? "No findings."
                                                 : "No findings, but see the warning above.");
  }
  int number = 0;
  for (const Finding& finding : record.findings) {
    const std::string saving =
        fmt::format("{} of its {} ({})", format_seconds(finding.saving_seconds),
                    format_seconds(finding.seconds), finding.measured ? "measured" : "estimated");
    report.list_item(++number, subject_of(finding, record), finding.cause,
                     {{"Remedy", finding.remedy}, {"Saving", saving}});
  }
  report_remedies(report, record);
}

/// Where the time goes, and what could be saved.
std::string answer_of(const ProfileRecord& record, const Module& modules) {
  std::string answer = fmt::format("A step takes {}.", format_seconds(record.step.median));
  const double total = record.op_seconds();
  if (record.ops.size() < 2 || total <= 0) return answer;
  const auto [kind, sums] =
      totals_by(record, [](const OpRecord& op) { return op.info.op; }).front();
  answer +=
      fmt::format(" {} takes {} of the ops' time", kind, share_cell(sums.seconds, total).text);
  // A module that wraps the whole model says nothing. The optimizer's update lies outside it.
  constexpr double kWholeShare = 0.9;
  const double in_model = total - totals_of(record).seconds_in(Phase::Update);
  std::string path;
  for (const Module* module = &modules; !module->children.empty();) {
    module = &*std::ranges::max_element(module->children, {}, &Module::seconds);
    path += (path.empty() ? "" : ".") + module->name;
    if (module->seconds > kWholeShare * in_model && !module->children.empty()) continue;
    answer += fmt::format(", and the slowest module is {}, with {}", path,
                          share_cell(module->seconds, total).text);
    break;
  }
  answer += '.';
  if (const std::optional<std::string> remedy = best_remedy(record)) return answer + ' ' + *remedy;
  if (record.findings.empty()) return answer;
  const auto best = std::ranges::max_element(record.findings, {}, &Finding::saving_seconds);
  return fmt::format("{} The remedy of finding {} would save {} ({}).", answer,
                     best - record.findings.begin() + 1, format_seconds(best->saving_seconds),
                     best->measured ? "measured" : "estimated");
}

void add_ops(Report& report, const ProfileRecord& record, const Module& modules, bool all_ops) {
  report.only(kHtml, [&] {
    report.heading("Modules");
    report.block(module_tree_html(record, modules));
  });
  add_figures(report, record, "", true);
  if (record.ops.size() > 1) {
    report.only(kDocuments, [&] { report.heading("Kinds of op"); });
    report.sheet(kind_sheet(record));
  }
  if (record.training) {
    report.heading("Slowest layers");
    report.sheet(slowest_layer_sheet(record));
  }
  report_collectives(report, record);
  report.only(kDocuments, [&] { add_all_ops(report, record, slowest_first(record)); });
  report.only(kTerminal, [&] {
    if (all_ops) {
      add_all_ops(report, record,
                  record.training ? grouped_by_layer(record) : in_program_order(record));
    } else {
      add_notable_ops(report, record);
    }
    add_findings(report, record);
  });
}

}  // namespace

Report::Facts setup_facts(const ProfileRecord& record) {
  Report::Facts facts = {{"device", record.device.name}};
  if (record.device.kind == DeviceKind::Cpu && record.threads > 0) {
    facts[0].second += fmt::format(", {} thread{}", record.threads, record.threads > 1 ? "s" : "");
  }
  if (!record.device.libraries.empty()) facts.emplace_back("libraries", record.device.libraries);
  if (record.inputs.empty()) return facts;
  facts.emplace_back("inputs", join(record.inputs, ", ", [](const PortRecord& port) {
                       return port.name + ' ' + to_string(port.type);
                     }));
  return facts;
}

Report profile_report(const ProfileRecord& record, bool all_ops, Formats formats) {
  Report report(title_of(record), formats);
  const Module modules = module_tree(record);
  report.only(kDocuments, [&] {
    report.callout(answer_of(record, modules));
    add_warnings(report, record);
  });
  report.metrics(metrics_of(record));
  // A document is read from the top, so its findings come first. In a terminal they come last,
  // next to the prompt.
  report.only(kDocuments, [&] { add_findings(report, record); });
  if (!record.ops.empty()) add_ops(report, record, modules, all_ops);
  report.only(kDocuments, [&] {
    Report::Facts setup = setup_facts(record);
    for (const auto& [option, value] : record.settings) setup.emplace_back("--" + option, value);
    report.heading("Setup");
    report.facts(setup);
  });
  return report;
}

}  // namespace netlap
