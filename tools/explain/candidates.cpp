#include "tools/explain/candidates.h"

#include <algorithm>
#include <set>

#include "tools/explain/layers.h"
#include "tools/explain/suggestion.h"
#include "tools/explain/symptoms.h"
#include "tools/profile/short_shapes.h"

namespace netlap {
namespace {

constexpr Align kRight = Align::Right;

Sheet candidate_sheet(const Choice& choice, const char* noun,
                      const std::map<std::string, std::string>& kernels) {
  Sheet sheet{.columns = {{""},
                          {noun},
                          {"time", kRight},
                          {"ratio", kRight},
                          {"workspace", kRight},
                          {"tensor cores"},
                          {"deterministic"},
                          {.title = "kernel", .formats = kDocuments}}};
  const Measurement* best = fastest(choice);
  for (const Measurement& one : fastest_first(choice)) {
    std::vector<Cell> row = {one.name == choice.winner ? ">" : "", one.name, "not timed"};
    if (one.seconds > 0) {
      row.back() = Cell::seconds(one.seconds);
      row.insert(row.end(), {best ? Cell::ratio(one.seconds / best->seconds) : Cell(),
                             Cell::bytes(one.workspace_bytes), one.tensor_cores ? "yes" : "no",
                             one.deterministic ? "yes" : "no"});
    }
    row.resize(sheet.columns.size());
    if (kernels.contains(one.name)) row.back() = kernels.at(one.name);
    if (!one.rejected.empty()) row.back() = "dropped: " + one.rejected;
    std::vector<std::string>& remarks = sheet.remarks.emplace_back();
    if (!row.back().text.empty()) remarks.push_back(row.back().text);
    sheet.rows.push_back(std::move(row));
  }
  return sheet;
}

/// The option that pins the best of the candidates that were not chosen.
std::string example_pin(const std::vector<CandidateList>& listings) {
  for (const auto& [op, kernels] : listings) {
    for (const Measurement& one : fastest_first(op.info.engine_choice)) {
      if (one.name == op.info.engine_choice.winner || !one.rejected.empty()) continue;
      return shell_option("pin", op.name() + '=' + one.name);
    }
  }
  return "--pin NODE=CANDIDATE";
}

}  // namespace

std::vector<Measurement> fastest_first(const Choice& choice) {
  std::vector<Measurement> candidates = choice.candidates;
  std::ranges::stable_sort(candidates, {}, [](const Measurement& one) {
    return std::tuple(!one.rejected.empty(), one.seconds == 0, one.seconds);
  });
  return candidates;
}

void add_candidates(Report& report, const std::vector<CandidateList>& listings) {
  std::set<std::string> regions;
  for (const auto& [op, kernels] : listings) {
    const Choice& region = op.info.region_choice;
    if (region.candidates.size() < 2 || !regions.insert(region.key).second) continue;
    report.heading(fmt::format("Ways to compute {} ({}), each with the copies it needs", op.name(),
                               name_of(op.phase())));
    report.sheet(candidate_sheet(region, "rewrite", {}));
  }
  for (const auto& [op, kernels] : listings) {
    report.heading(fmt::format("{} of {}, {} in the step: {}", op.info.op, op.name(),
                               format_seconds(op.seconds), short_shapes(op)));
    if (op.info.engine_choice.candidates.empty()) {
      report.facts({{"engine", op.info.engine}});
    } else {
      report.sheet(candidate_sheet(op.info.engine_choice, "engine and knobs", kernels));
    }
  }
  report.heading("To choose");
  report.facts({{"one node", example_pin(listings)},
                {"all nodes", "--save-choices FILE keeps them, and --choices FILE repeats them"}});
}

Sheet overview_of(const std::vector<CandidateList>& listings) {
  Sheet sheet{{{"node", Align::Left, 24},
               {"op"},
               {"time", kRight},
               {"candidates", kRight},
               {"over first choice", kRight, 0, 1},
               {"chosen", Align::Left, 24}}};
  for (const auto& [op, kernels] : listings) {
    const Choice& choice = op.info.engine_choice;
    const Measurement* winner = timed_winner(choice);
    const bool known = winner && choice.candidates.front().seconds > 0;
    sheet.rows.push_back(
        {op.name(), op.info.op, Cell::seconds(op.seconds),
         Cell::count(std::max<int64_t>(1, std::ssize(choice.candidates))),
         known ? Cell::ratio(choice.candidates.front().seconds / winner->seconds) : Cell(),
         engine_label(op.info.engine, op.info.region_choice)});
  }
  return sheet;
}

}  // namespace netlap
