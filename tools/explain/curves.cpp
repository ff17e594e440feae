#include "tools/explain/curves.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/digits.h"
#include "tools/explain/layers.h"
#include "tools/explain/warnings.h"
#include "tools/report/profile_report.h"

namespace netlap {
namespace {

constexpr Align kRight = Align::Right;
constexpr size_t kPointsShown = 40;
constexpr size_t kCliffsShown = 6;

Cell per_unit(const Point& point) {
  if (point.value == 0) return {};
  const double seconds = point.step.median / static_cast<double>(point.value);
  Cell cell = Cell::seconds(seconds);
  if (seconds > 0 && seconds < 1e-6) cell.text = three_digits(seconds * 1e9, 9) + " ns";
  return cell;
}

std::string text_of(const BeforeAfter& values) {
  return values.before == values.after ? values.after + " (unchanged)"
                                       : values.before + " -> " + values.after;
}

void add_cliff(Report& report, const std::string& size, const Curve& curve, size_t index) {
  const Cliff& cliff = curve.cliffs[index];
  const CliffCause& cause = curve.causes[index];
  const Point& from = curve.points[cliff.after - 1];
  const Point& to = curve.points[cliff.after];
  Report::Facts facts;
  if (!cause.layer.empty()) facts.emplace_back("layer", cause.layer);
  facts.emplace_back("engine", text_of(cause.engine));
  if (cause.kernels.before != cause.kernels.after) {
    facts.emplace_back("kernel", shortened(cause.kernels.before, 200));
    facts.emplace_back("becomes", shortened(cause.kernels.after, 200));
  }
  if (!cause.why.empty()) {
    facts.emplace_back(fmt::format("at {}", (cliff.time_ratio > 1 ? to : from).value), cause.why);
  }
  report.callout(
      fmt::format("{} = {} -> {}{}: {} -> {}, {} the time for {} the work", size, from.value,
                  to.value, curve.name.empty() ? "" : " (" + curve.name + ')',
                  format_seconds(from.step.median), format_seconds(to.step.median),
                  Cell::ratio(cliff.time_ratio).text, Cell::ratio(cliff.work_ratio).text),
      facts);
}

void add_cliffs(Report& report, const Sweep& sweep, bool all) {
  std::vector<std::pair<const Curve*, size_t>> cliffs;
  for (const Curve& curve : sweep.curves) {
    for (size_t i = 0; i < curve.cliffs.size(); ++i) cliffs.emplace_back(&curve, i);
  }
  if (cliffs.empty()) return report.paragraph("No cliffs.");
  std::ranges::stable_sort(cliffs, std::greater(),
                           [](auto& one) { return one.first->cliffs[one.second].steepness; });
  report.heading(cliffs.size() == 1 ? "1 cliff"
                                    : fmt::format("{} cliffs, steepest first", cliffs.size()));
  for (size_t i = 0; i < cliffs.size(); ++i) {
    report.only(all || i < kCliffsShown ? kAllFormats : kHtml, [&] {
      add_cliff(report, sweep.ranges[0].name, *cliffs[i].first, cliffs[i].second);
    });
  }
  if (!all && cliffs.size() > kCliffsShown) report.paragraph("--all lists every cliff.");
}

std::vector<std::string> warnings_of(const Sweep& sweep) {
  ptrdiff_t disturbed = 0;
  size_t unconfirmed = 0;
  for (const Curve& curve : sweep.curves) {
    disturbed += std::ranges::count_if(curve.points, [](const Point& point) {
      return point.device_was_shared || is_disturbed(point.step);
    });
    unconfirmed += curve.unconfirmed.size();
  }
  std::vector<std::string> warnings;
  if (disturbed > 0) {
    warnings.push_back(
        fmt::format("The timings of {} of the points cannot be trusted: another process was using "
                    "the device, or the "
                    "median is far above the fastest step. Sweep again when the machine is quiet.",
                    disturbed));
  }
  if (unconfirmed > 0) {
    warnings.push_back(fmt::format(
        "{} of the jumps did not show in a second timing, so they are not reported as cliffs.",
        unconfirmed));
  }
  return warnings;
}

/// The curves side by side, a row for each value.
Sheet side_by_side(const Sweep& sweep) {
  const Range& range = sweep.ranges[0];
  Sheet sheet{{{range.name, kRight}}};
  for (const int64_t value : range.values) sheet.rows.push_back({Cell::count(value)});
  const bool few = sweep.curves.size() <= 2;
  for (const Curve& curve : sweep.curves) {
    sheet.columns.push_back({curve.name.empty() ? "step" : curve.name, kRight});
    if (few)
      sheet.columns.push_back({"per " + (range.name == "batch" ? "sample" : range.name), kRight});
    if (few) sheet.columns.push_back({"engine", Align::Left, 16, 1});
    auto point = curve.points.begin();
    for (size_t i = 0; i < range.values.size(); ++i) {
      std::vector<Cell>& row = sheet.rows[i];
      if (point != curve.points.end() && point->value == range.values[i]) {
        row.insert(row.end(), {Cell::seconds(point->step.median), per_unit(*point), point->engine});
        ++point;
      }
      row.resize(sheet.columns.size());
    }
  }
  return sheet;
}

Json json_of(const BeforeAfter& values) {
  return Json::object({{"before", values.before}, {"after", values.after}});
}

}  // namespace

CliffCause CliffCause::of(const ProfileRecord& before, const ProfileRecord& after) {
  const bool rises = after.step.median > before.step.median;
  const std::vector<LayerChange> changes =
      rises ? match_layers(before, after) : match_layers(after, before);
  if (changes.empty()) return {};
  const LayerChange& worst = *std::ranges::min_element(changes, {}, &LayerChange::saved_seconds);
  const LayerWork& left = rises ? worst.before : worst.after;
  const LayerWork& right = rises ? worst.after : worst.before;
  return {changes.size() > 1 ? worst.label() : "",
          {left.engine(), right.engine()},
          {left.kernels(), right.kernels()},
          worst.symptom};
}

void Curve::mark_cliffs() {
  std::vector<Timing> timings;
  for (const Point& point : points) {
    timings.push_back({point.step.median, point.step.min, point.work()});
  }
  cliffs = find_cliffs(timings);
  std::erase_if(
      cliffs, [&](const Cliff& cliff) { return std::ranges::count(unconfirmed, cliff.after) > 0; });
  causes.clear();
  for (const Cliff& cliff : cliffs) {
    causes.push_back({.engine = {points[cliff.after - 1].engine, points[cliff.after].engine}});
  }
}

Plot plot_of(const Sweep& sweep) {
  const Range& range = sweep.ranges[0];
  Plot plot{fmt::format("{} on {}", sweep.model, sweep.device.name),
            {range.name, range.is_geometric()},
            {"step time", range.is_geometric(), short_seconds}};
  for (const Curve& curve : sweep.curves) {
    Series series{curve.name};
    for (const Point& point : curve.points) {
      series.marks.push_back({static_cast<double>(point.value), point.step.median,
                              fmt::format("{} = {}: {}, {}", range.name, point.value,
                                          format_seconds(point.step.median), point.engine)});
    }
    for (size_t i = 0; i < curve.cliffs.size(); ++i) {
      Mark& mark = series.marks[curve.cliffs[i].after];
      mark.flag = Cell::ratio(curve.cliffs[i].time_ratio).text;
      mark.tooltip += fmt::format("; engine {}; kernel {}", text_of(curve.causes[i].engine),
                                  text_of(curve.causes[i].kernels));
    }
    plot.series.push_back(std::move(series));
  }
  return plot;
}

Report report_of(const Sweep& sweep, bool all_points) {
  Report report(
      fmt::format("{}: {}, over {}", sweep.model, sweep.training ? "training" : "inference",
                  join(sweep.ranges, " and ", [](const Range& range) { return range.name; })));
  report.facts(setup_facts({.device = sweep.device}));
  const Plot plot = plot_of(sweep);
  report.figure(plot.svg(), plot.text(terminal_width()));
  const Sheet points = side_by_side(sweep);
  const bool lists_points = all_points || points.rows.size() <= kPointsShown;
  if (lists_points) report.sheet(points);
  add_cliffs(report, sweep, all_points);
  for (const std::string& warning : warnings_of(sweep)) report.callout("Warning: " + warning);
  if (!lists_points) report.only(kHtml, [&] { report.sheet(points); });
  if (!sweep.failures.empty()) {
    report.callout(fmt::format("{} of the points could not be run", sweep.failures.size()),
                   {{"the first", sweep.failures.front()}});
  }
  return report;
}

Sheet sheet_of(const Sweep& sweep) {
  Sheet sheet{{{"curve"},
               {sweep.ranges[0].name},
               {"median"},
               {"min"},
               {"p95"},
               {"memory"},
               {"engine"},
               {"cliff"}}};
  for (const Curve& curve : sweep.curves) {
    const size_t first = sheet.rows.size();
    for (const Point& point : curve.points) {
      sheet.rows.push_back({curve.name, Cell::count(point.value), Cell::seconds(point.step.median),
                            Cell::seconds(point.step.min), Cell::seconds(point.step.p95),
                            Cell::bytes(point.peak_bytes), point.engine});
    }
    for (const Cliff& cliff : curve.cliffs) {
      sheet.rows[first + cliff.after].push_back(Cell::ratio(cliff.time_ratio));
    }
  }
  return sheet;
}

Json to_json(const Sweep& sweep) {
  Json points = Json::array();
  Json cliffs = Json::array();
  for (const Curve& curve : sweep.curves) {
    for (const Point& point : curve.points) {
      points.push(Json::object({{"value", point.value},
                                {"second_value", curve.second},
                                {"curve", curve.name},
                                {"step_ms", to_json(point.step)},
                                {"flops", point.flops},
                                {"bytes", point.bytes},
                                {"peak_bytes", point.peak_bytes},
                                {"engine", point.engine}}));
    }
    for (size_t i = 0; i < curve.cliffs.size(); ++i) {
      const Cliff& cliff = curve.cliffs[i];
      const CliffCause& cause = curve.causes[i];
      cliffs.push(Json::object({{"curve", curve.name},
                                {"from", curve.points[cliff.after - 1].value},
                                {"to", curve.points[cliff.after].value},
                                {"time_ratio", cliff.time_ratio},
                                {"work_ratio", cliff.work_ratio},
                                {"layer", cause.layer},
                                {"engine", json_of(cause.engine)},
                                {"kernels", json_of(cause.kernels)},
                                {"why", cause.why}}));
    }
  }
  return Json::object({{"schema", kSchema},
                       {"model", sweep.model},
                       {"device", sweep.device.name},
                       {"libraries", sweep.device.libraries},
                       {"over", Json::array(sweep.ranges, [](auto& range) { return range.name; })},
                       {"points", std::move(points)},
                       {"cliffs", std::move(cliffs)},
                       {"warnings", warnings_of(sweep)},
                       {"failures", sweep.failures}});
}

}  // namespace netlap
