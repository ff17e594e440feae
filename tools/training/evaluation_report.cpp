#include <algorithm>
#include <cmath>

#include "tools/report/profile_report.h"
#include "tools/training/evaluation.h"

namespace netlap {
namespace {

constexpr size_t kWorstClassesShown = 10;

std::optional<double> share(double part, double whole) {
  return whole > 0 ? std::optional(part / whole) : std::nullopt;
}

std::optional<std::string> name_at(const ClassNames& names, int64_t index) {
  if (index >= std::ssize(names) || names[index].empty()) return std::nullopt;
  return names[index];
}

std::vector<int64_t> labelled_classes(const Metrics& metrics) {
  std::vector<int64_t> found;
  for (int64_t i = 0; i < std::ssize(metrics.classes); ++i) {
    if (metrics.classes[i].labels > 0) found.push_back(i);
  }
  return found;
}

/// A whole number, unless samples have weights.
Json count_json(double count) {
  return count == std::floor(count) ? Json(std::llround(count)) : Json(count);
}

Json class_json(const EvaluationRecord& record, int64_t index) {
  const ClassMetrics& own = record.metrics.classes[index];
  const auto mistake_json = [](const auto& entry) {
    return Json::object({{"index", entry.first}, {"count", count_json(entry.second)}});
  };
  return Json::object({{"index", index},
                       {"label", name_at(record.names, index)},
                       {"count", count_json(own.labels)},
                       {"accuracy", own.correct / own.labels},
                       {"mistaken_for", Json::array(own.mistaken_for, mistake_json)}});
}

std::vector<Report::Metric> results(const EvaluationRecord& record) {
  const Metrics& all = record.metrics;
  std::vector<Report::Metric> metrics;
  const auto add_share = [&](const char* name, double part, double whole, std::string_view what) {
    if (whole <= 0) return;
    metrics.push_back({name, fmt::format("{:.2f}%", 100 * part / whole),
                       fmt::format("{:.10g} of {:.10g}{}", part, whole, what)});
  };
  const auto add_errors = [&](const char* name, const ErrorRate& rate, std::string_view what) {
    add_share(name, static_cast<double>(rate.errors), static_cast<double>(rate.length), what);
  };
  add_share("Accuracy", all.correct, all.labels, "");
  if (all.classes.size() > 5) add_share("Top-5", all.in_top5, all.labels, "");
  add_errors("WER", all.words, " words");
  add_errors("CER", all.characters, " characters");
  if (all.characters.length == 0) add_errors("Error rate", all.tokens, " tokens");
  metrics.push_back({"Loss", fmt::format("{:.4f}", all.loss()), record.loss});
  metrics.push_back({"Samples", std::to_string(record.samples),
                     record.unreadable.empty()
                         ? ""
                         : fmt::format("and {} unreadable", record.unreadable.size())});
  return metrics;
}

}  // namespace

Json to_json(const EvaluationRecord& record) {
  const Metrics& all = record.metrics;
  const auto sample_json = [](const UnreadableSample& sample) {
    return Json::object({{"sample", sample.name}, {"reason", sample.reason}});
  };
  return Json::object(
      {{"schema", kSchema},
       {"model", record.model},
       {"data", record.data},
       {"device", record.device.name},
       {"precision", record.precision},
       {"batch", record.batch},
       {"samples", record.samples},
       {"loss", all.loss()},
       {"accuracy", share(all.correct, all.labels)},
       {"top5_accuracy", share(all.in_top5, all.classes.empty() ? 0 : all.labels)},
       {"word_error_rate", all.words.rate()},
       {"character_error_rate", all.characters.rate()},
       {"token_error_rate", all.tokens.rate()},
       {"classes", Json::array(labelled_classes(all),
                               [&](int64_t index) { return class_json(record, index); })},
       {"unreadable", Json::array(record.unreadable, sample_json)}});
}

Sheet class_sheet(const EvaluationRecord& record) {
  const std::vector<ClassMetrics>& classes = record.metrics.classes;
  std::vector<int64_t> order = labelled_classes(record.metrics);
  std::ranges::stable_sort(order, {},
                           [&](int64_t i) { return classes[i].correct / classes[i].labels; });
  Sheet sheet{{{"Class", Align::Right},
               {"Label", Align::Left, 12, 1},
               {"Count", Align::Right},
               {"Accuracy", Align::Right},
               {"Most often taken for", Align::Left, 12, 2}}};
  for (const int64_t index : order) {
    const ClassMetrics& own = classes[index];
    std::string mistake;
    if (!own.mistaken_for.empty()) {
      const auto& [other, count] = *std::ranges::max_element(
          own.mistaken_for, {}, [](const auto& entry) { return entry.second; });
      mistake =
          fmt::format("{} ({:.10g})",
                      name_at(record.names, other).value_or(fmt::format("class {}", other)), count);
    }
    sheet.rows.push_back({Cell::count(index),
                          name_at(record.names, index).value_or(""),
                          {fmt::format("{:.10g}", own.labels), own.labels},
                          Cell::share(own.correct / own.labels),
                          mistake});
  }
  return sheet;
}

Report report_of(const EvaluationRecord& record, bool all_classes, Formats formats) {
  Report report(fmt::format("{} on {}", record.model, record.data), formats);
  report.metrics(results(record));
  if (const Sheet sheet = class_sheet(record); !sheet.rows.empty()) {
    report.only(kDocuments, [&] { report.heading("Classes"); });
    report.sheet(sheet, all_classes ? SIZE_MAX : kWorstClassesShown);
  }
  report.only(kDocuments, [&] {
    Report::Facts setup = setup_facts({.device = record.device});
    setup.insert(setup.end(),
                 {{"precision", record.precision}, {"batch", std::to_string(record.batch)}});
    report.heading("Setup");
    report.facts(setup);
  });
  return report;
}

}  // namespace netlap
