#include "tools/report/profile_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tools/profile/short_shapes.h"
#include "tools/report/plot.h"
#include "tools/report/scale.h"
#include "tools/report/svg.h"

namespace netlap {
namespace {

/// Gives the kinds of op that take most time a colour each, and the rest one together.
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

std::string tip_of(const OpRecord& op, double seconds) {
  return fmt::format("{} ({}, {}): {}", op.layer(), op.info.op, name_of(op.phase()),
                     format_seconds(seconds));
}

/// One lane for each phase, and more where kernels of a phase run side by side.
Markup timeline_svg(const ProfileRecord& record, const Kinds& kinds) {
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
      out += svg::box(x(span.start), top + kLane * static_cast<double>(lane - busy_until.begin()),
                      std::max(width - 0.6, width / 2), kLane - 3, svg::colour(kinds.of(op)),
                      tip_of(op, span.end - span.start) + ' ' + span.kernel);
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
std::optional<Plot> roofline_plot(const ProfileRecord& record, const Kinds& kinds) {
  const DeviceInfo& device = record.device;
  Plot plot{"Each op against the device's peak rates; larger dots take longer",
            {"FLOP a byte", true},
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
    plot.series[kinds.of(op)].marks.push_back({intensity, op.info.flops / op.running_seconds() / 1e9,
                                               tip_of(op, op.seconds), "",
                                               2.5 + 14 * std::sqrt(op.seconds / total)});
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

Sheet op_sheet(const ProfileRecord& record) {
  constexpr Align kRight = Align::Right;
  Sheet sheet{{{"#", kRight},
               {"layer", Align::Left, 16},
               {"op"},
               {"phase"},
               {"time", kRight},
               {"share", kRight},
               {"of roofline", kRight},
               {"GFLOP", kRight},
               {"moved", kRight},
               {"tensor cores"},
               {"shapes"},
               {"engine"},
               {"kernels"},
               {"note"}}};
  const double total = std::max(record.op_seconds(), 1e-12);
  for (const OpRecord& op : record.ops) {
    const std::optional<Roofline> roofline = roofline_of(op, record.device);
    sheet.rows.push_back(
        {Cell::count(std::ssize(sheet.rows)), op.layer(), op.info.op, std::string(name_of(op.phase())),
         Cell::seconds(op.seconds), Cell::share(op.seconds / total),
         roofline && op.seconds > 0 ? Cell::share(roofline->seconds / op.running_seconds())
                                    : Cell(),
         Cell(op.info.flops > 0 ? fmt::format("{:.2f}", op.info.flops / 1e9) : "", op.info.flops / 1e9),
         Cell::bytes(op.info.bytes), op.info.tensor_cores ? "yes" : "no", short_shapes(op), op.info.engine,
         join(op.kernels, ", "), op.info.note});
  }
  std::ranges::stable_sort(sheet.rows, std::greater(), [](auto& row) { return *row[4].value; });
  return sheet;
}

void add_findings(Report& report, const ProfileRecord& record) {
  report.heading("Findings");
  if (record.findings.empty()) report.paragraph("Nothing stands out.");
  for (const Finding& finding : record.findings) {
    std::string subject = finding.op.empty() ? "The whole step" : finding.op;
    if (!finding.op.empty() && finding.rows.size() > 1) {
      subject += fmt::format(" and {} more", finding.rows.size() - 1);
    }
    report.callout(fmt::format("{}: {}", subject, format_seconds(finding.seconds)),
                   {{"cause", finding.cause},
                    {"remedy", finding.remedy},
                    {"saving", fmt::format("{} ({})", format_seconds(finding.saving_seconds),
                                           finding.measured ? "measured" : "estimated")}});
  }
}

}  // namespace

Report::Facts setting_of(const ProfileRecord& record) {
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

void add_figures(Report& report, const ProfileRecord& record, const std::string& suffix) {
  const Kinds kinds(record);
  if (!record.timeline.empty()) {
    report.heading("Timeline" + suffix);
    report.figure(timeline_svg(record, kinds));
  }
  report.heading("Roofline" + suffix);
  if (const std::optional<Plot> plot = roofline_plot(record, kinds)) {
    report.figure(plot->svg());
  } else {
    report.paragraph(record.device.bytes_per_second > 0
                         ? "No op of this step has a count of its arithmetic."
                         : "This device's peak rates are unknown; `netlap doctor` measures them.");
  }
}

void write_reports(const Arguments& arguments, const ProfileRecord& record) {
  if (!arguments.has("html") && !arguments.has("markdown") && !arguments.has("csv")) return;
  Report report(fmt::format("{}: {}, {}, batch {}", record.model,
                            record.training ? "training" : "inference", record.precision,
                            record.batch));
  Report::Facts facts = {
      {"step", fmt::format("{} (fastest {}, 95% under {})", format_seconds(record.step.median),
                           format_seconds(record.step.min), format_seconds(record.step.p95))},
      {"memory", format_bytes(record.peak_bytes())}};
  for (auto& fact : setting_of(record)) facts.push_back(std::move(fact));
  for (const auto& [option, value] : record.settings) facts.emplace_back("--" + option, value);
  report.facts(facts);
  add_findings(report, record);
  Report figures("");
  add_figures(figures, record);
  report.page_only(figures);
  report.heading("Ops");
  report.paragraph(fmt::format("{} launches add up to {}, timed by {}.", record.ops.size(),
                               format_seconds(record.op_seconds()), record.method));
  const Sheet ops = op_sheet(record);
  report.sheet(ops);
  write_reports(arguments, report, ops);
}

}  // namespace netlap
