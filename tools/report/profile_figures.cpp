#include "tools/report/profile_figures.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tools/report/module_tree.h"
#include "tools/report/plot.h"
#include "tools/report/scale.h"
#include "tools/report/svg.h"

namespace netlap {
namespace {

/// Assigns colours: one to each of the kinds of op that take most time, and one to all the rest.
class Kinds {
 public:
  explicit Kinds(const ProfileRecord& record) {
    std::map<std::string, double> seconds;
    for (const OpRecord& op : record.ops) seconds[op.info.op] += op.seconds;
    for (const auto& [kind, total] : seconds) names_.push_back(kind);
    std::ranges::stable_sort(names_, std::greater(), [&](auto& kind) { return seconds[kind]; });
    if (names_.size() <= kColours) return;
    names_.resize(kColours);
    names_.back() = "other";
  }

  const std::vector<std::string>& names() const { return names_; }
  size_t of(const OpRecord& op) const {
    return std::find(names_.begin(), names_.end() - 1, op.info.op) - names_.begin();
  }

 private:
  static constexpr size_t kColours = 7;
  std::vector<std::string> names_;
};

std::string tooltip_of(const OpRecord& op, double seconds) {
  return fmt::format("{} ({}, {}): {}", op.layer(), op.info.op, name_of(op.phase()),
                     format_seconds(seconds));
}

/// One lane for each phase, and more where kernels of a phase run side by side.
Markup timeline_svg(const ProfileRecord& record, const Kinds& kinds, bool linked) {
  constexpr double kLeft = 76;
  constexpr double kRight = 1090;
  constexpr double kLane = 26;
  std::vector<Span> spans = record.timeline;
  std::ranges::stable_sort(spans, {}, &Span::start);
  const double length = std::max(std::ranges::max(spans, {}, &Span::end).end, 1e-9);
  const auto x = [&](double time) { return kLeft + time / length * (kRight - kLeft); };
  Markup out;
  double top = 8;
  for (const Phase phase : {Phase::Forward, Phase::Backward, Phase::Update}) {
    std::vector<double> busy_until;
    for (const Span& span : spans) {
      const OpRecord& op = record.ops.at(span.launch);
      if (op.phase() != phase) continue;
      auto lane = std::ranges::find_if(busy_until, [&](double end) { return end <= span.start; });
      if (lane == busy_until.end()) lane = busy_until.emplace(lane);
      *lane = span.end;
      const double width = x(span.end) - x(span.start);
      const Markup box =
          svg::box(x(span.start), top + kLane * static_cast<double>(lane - busy_until.begin()),
                   std::max(width - 0.6, width / 2), kLane - 3, svg::colour(kinds.of(op)),
                   tooltip_of(op, span.end - span.start) + ' ' + span.kernel);
      out += svg::linked(linked ? op_anchor(span.launch) : "", box);
    }
    if (busy_until.empty()) continue;
    out += svg::text(kLeft - 8, top + 16, std::string(name_of(phase)), "end");
    top += kLane * static_cast<double>(busy_until.size()) + 6;
  }
  Markup axis;
  for (const double time : Scale({0, length}, false, false).ticks()) {
    axis += svg::rule(x(time), 4, x(time), top) +
            svg::text(x(time), top + 14, short_seconds(time), "middle");
  }
  svg::Legend legend(kLeft, kRight, top + 28);
  for (size_t i = 0; i < kinds.names().size(); ++i) legend.add(kinds.names()[i], svg::colour(i));
  return svg::picture(kRight + 36, legend.bottom(), "Timeline", axis + out + legend.markup());
}

/// Nothing if the peak rates are unknown or no op does arithmetic.
std::optional<Plot> roofline_plot(const ProfileRecord& record, const Kinds& kinds, bool linked) {
  const DeviceInfo& device = record.device;
  Plot plot{"Each op against the device's peak rates; larger dots take longer",
            {"FLOP per byte", true},
            {"GFLOP/s", true}};
  for (const std::string& kind : kinds.names())
    plot.series.push_back({kind, {}, Series::Style::Dots});
  std::set<double> peaks;
  double lowest = INFINITY;
  double highest = 0;
  const double total = record.op_seconds();
  for (const OpRecord& op : record.ops) {
    if (op.info.flops <= 0 || op.info.bytes <= 0 || op.seconds <= 0) continue;
    const double intensity = op.info.flops / static_cast<double>(op.info.bytes);
    plot.series[kinds.of(op)].marks.push_back(
        {intensity, op.info.flops / op.running_seconds() / 1e9, tooltip_of(op, op.seconds), "",
         2.5 + 14 * std::sqrt(op.seconds / total),
         linked ? op_anchor(&op - record.ops.data()) : ""});
    lowest = std::min(lowest, intensity);
    highest = std::max(highest, intensity);
    peaks.insert(device.peak_flops(op.info.math));
  }
  for (Series& series : plot.series) {
    if (series.marks.empty()) series.name.clear();
  }
  peaks.erase(0);
  if (peaks.empty() || device.bytes_per_second <= 0) return {};
  const double left = std::min(lowest, *peaks.begin() / device.bytes_per_second) / 4;
  const double right = std::max(highest, *peaks.rbegin() / device.bytes_per_second) * 4;
  for (const double peak : peaks) {
    plot.series.push_back(
        {fmt::format("{:.0f} GB/s, {:.0f} {}FLOP/s", device.bytes_per_second / 1e9,
                     peak / (peak < 1e13 ? 1e9 : 1e12), peak < 1e13 ? 'G' : 'T'),
         {{left, left * device.bytes_per_second / 1e9},
          {peak / device.bytes_per_second, peak / 1e9},
          {right, peak / 1e9}},
         Series::Style::Limit});
  }
  return plot;
}

}  // namespace

void add_figures(Report& report, const ProfileRecord& record, const std::string& suffix,
                 bool linked) {
  report.only(kHtml, [&] {
    const Kinds kinds(record);
    if (!record.timeline.empty()) {
      report.heading("Timeline" + suffix);
      report.figure(timeline_svg(record, kinds, linked));
    }
    report.heading("Roofline" + suffix);
    if (const std::optional<Plot> plot = roofline_plot(record, kinds, linked)) {
      report.figure(plot->svg());
    } else if (record.device.bytes_per_second > 0) {
      report.paragraph("No op of this step has a FLOP count.");
    } else {
      report.paragraph("This device's peak rates are unknown; `netlap doctor` measures them.");
    }
  });
}

}  // namespace netlap
