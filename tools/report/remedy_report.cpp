#include "tools/report/remedy_report.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "tools/explain/statistics.h"

namespace netlap {
namespace {

bool made_a_difference(const TriedRemedy& tried) {
  // Where a plan's memory lies changes its time by about this, which no interval shows.
  constexpr double kLeastSpread = 1.03;
  return !Speedup{tried.speedup, std::max(tried.spread, kLeastSpread)}.within_noise();
}

std::string verdict_on(const TriedRemedy& tried) {
  if (!made_a_difference(tried)) return "no change, within noise";
  return std::string(tried.speedup > 1 ? "faster" : "slower") +
         (tried.per_sample ? " for each sample" : "");
}

}  // namespace

std::optional<std::string> best_remedy(const ProfileRecord& record) {
  std::vector<TriedRemedy> timed = record.tried.value_or(std::vector<TriedRemedy>());
  std::erase_if(timed, [](const auto& one) { return one.layer_alone || !one.failure.empty(); });
  if (timed.empty()) return std::nullopt;
  const auto gain = [](const TriedRemedy& one) { return made_a_difference(one) ? one.speedup : 1; };
  const TriedRemedy best = std::ranges::max(timed, {}, gain);
  if (gain(best) <= 1) return "No remedy that was tried on the whole step made it faster.";
  const double error = best.output_error.value_or(0);
  return fmt::format("The best remedy that was tried is {}, which is {} {}{}.", best.change,
                     Cell::ratio(best.speedup).text, verdict_on(best),
                     error > 0 ? " (output error: " + Cell::error(error).text + ')' : "");
}

void report_remedies(Report& report, const ProfileRecord& record) {
  if (!record.tried) return;
  report.heading("Remedies tried");
  Sheet sheet{{{"Change", Align::Left, 40},
               {"Finding", Align::Right, 0, 2},
               {"Before", Align::Right},
               {"After", Align::Right},
               {"Speed-up", Align::Right},
               {"Output error", Align::Right, 0, 1},
               {"Result"}}};
  Report::Facts failures;
  for (const TriedRemedy& tried : *record.tried) {
    if (!tried.failure.empty()) {
      failures.emplace_back(tried.change, "could not be tried: " + tried.failure);
      continue;
    }
    sheet.rows.push_back({tried.change, tried.finding ? Cell::count(*tried.finding + 1) : Cell(),
                          Cell::seconds(tried.before_seconds), Cell::seconds(tried.after_seconds),
                          Cell(to_string(Speedup{tried.speedup, tried.spread}), tried.speedup),
                          tried.output_error ? Cell::error(*tried.output_error) : Cell(),
                          verdict_on(tried)});
  }
  if (record.tried->empty()) report.paragraph("netlap knows of no change to try on this step.");
  if (!sheet.rows.empty()) report.sheet(sheet);
  if (!failures.empty()) report.facts(failures);
}

}  // namespace netlap
