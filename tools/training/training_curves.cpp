#include "tools/training/training_curves.h"

#include <algorithm>
#include <span>

#include "runtime/base/digits.h"
#include "tools/report/plot.h"

namespace netlap {
namespace {

using Rows = std::span<const StepRow>;

/// About one for each pixel of a plot's width.
constexpr int64_t kMostPoints = 400;

/// The steps as one: the last of them, with their sums and means.
StepRow merged(Rows rows) {
  StepRow all = rows.back();
  all.samples = all.seconds = all.loss = 0;
  for (const StepRow& row : rows) {
    all.samples += row.samples;
    all.seconds += row.seconds;
    all.loss += row.loss * row.samples;
  }
  all.loss /= all.samples;
  all.samples_per_second = all.samples / all.seconds;
  return all;
}

std::vector<StepRow> by_epoch(Rows rows) {
  std::vector<StepRow> epochs;
  while (!rows.empty()) {
    const auto end = std::ranges::find_if(rows, [&](const StepRow& row) {
      return &row != rows.data() && row.epoch != rows[0].epoch;
    });
    epochs.push_back(merged({rows.begin(), end}));
    rows = {end, rows.end()};
  }
  return epochs;
}

std::vector<StepRow> in_groups(Rows rows, size_t size) {
  std::vector<StepRow> groups;
  for (size_t at = 0; at < rows.size(); at += size) {
    groups.push_back(merged(rows.subspan(at, std::min(size, rows.size() - at))));
  }
  return groups;
}

std::string brief(double value) { return fmt::format("{:.3g}", value); }
std::string per_cent(double share) { return fmt::format("{:.4g}%", 100 * share); }

/// `dotted` marks each point, with a tooltip.
Series curve(const std::string& name, Rows rows, double StepRow::* column, bool dotted,
             std::string (*format)(double) = brief) {
  Series series{name};
  for (const StepRow& row : rows) {
    if (!std::isfinite(row.*column)) continue;
    series.marks.push_back(
        {.x = row.step,
         .y = row.*column,
         .tooltip = fmt::format("epoch {}, step {}: {}", row.epoch, row.step, format(row.*column)),
         .radius = dotted || rows.size() == 1 ? 3.0 : 0.0});
  }
  if (series.marks.empty()) series.name.clear();
  return series;
}

/// Whether a linear axis would flatten most of the curve.
bool needs_logarithm(const Series& series) {
  if (series.marks.empty()) return false;
  const auto [low, high] = std::ranges::minmax(series.marks, {}, &Mark::y);
  return low.y > 0 && high.y > 100 * low.y;
}

Markup plots(Rows rows, Rows epochs) {
  const int64_t size = (std::ssize(rows) + kMostPoints - 1) / kMostPoints;
  const std::vector<StepRow> points = in_groups(rows, size);
  const Axis steps{"step"};
  const Series loss = curve(size > 1 ? fmt::format("training, mean of {} steps", size) : "training",
                            points, &StepRow::loss, false);
  const std::vector<Plot> all = {
      {"Loss",
       steps,
       {"", needs_logarithm(loss), brief},
       {loss, curve("validation", epochs, &StepRow::validation_loss, true)}},
      {"Validation accuracy",
       steps,
       {"", false, per_cent},
       {curve("", epochs, &StepRow::validation_accuracy, true, per_cent)}},
      {"Learning rate",
       steps,
       {"", false, brief},
       {curve("", points, &StepRow::learning_rate, false)}},
      {"Speed", steps, {"samples/s"}, {curve("", points, &StepRow::samples_per_second, false)}}};
  Markup figures;
  for (Plot plot : all) {
    if (plot.series[0].marks.empty()) continue;
    // All plots span the same steps.
    plot.series.push_back(
        {"", {{.x = rows[0].step - 1, .y = NAN}, {.x = rows.back().step, .y = NAN}}});
    figures += Markup::element("figure", {}, plot.svg(580, 300));
  }
  return Markup::element("div", {{"class", "plots"}}, figures);
}

Cell cell_of(double value, std::string (*format)(double)) {
  return std::isnan(value) ? Cell() : Cell(format(value), value);
}

std::string loss_text(double loss) { return fmt::format("{:.4f}", loss); }

Sheet epoch_sheet(Rows epochs) {
  Sheet sheet;
  for (const char* title : {"Epoch", "Step", "Samples", "Loss", "Validation loss",
                            "Validation accuracy", "Learning rate", "Samples/s", "Time"}) {
    sheet.columns.push_back({title, Align::Right, 0, 1});
  }
  for (const StepRow& epoch : epochs) {
    sheet.rows.push_back({Cell::count(std::llround(epoch.epoch)),
                          Cell::count(std::llround(epoch.step)),
                          Cell::count(std::llround(epoch.samples)),
                          cell_of(epoch.loss, loss_text),
                          cell_of(epoch.validation_loss, loss_text),
                          cell_of(epoch.validation_accuracy, per_cent),
                          cell_of(epoch.learning_rate, brief),
                          {three_digits(epoch.samples_per_second), epoch.samples_per_second},
                          Cell::seconds(epoch.seconds)});
  }
  return sheet;
}

std::vector<Report::Metric> results(Rows rows, Rows epochs) {
  const StepRow& last = epochs.back();
  std::vector<Report::Metric> metrics;
  if (!std::isnan(last.validation_accuracy)) {
    const StepRow best = std::ranges::max(
        epochs, {}, [](const StepRow& epoch) { return std::fmax(epoch.validation_accuracy, 0); });
    metrics.push_back({"Validation accuracy", per_cent(last.validation_accuracy),
                       best.validation_accuracy > last.validation_accuracy
                           ? fmt::format("the best was {}, after epoch {}",
                                         per_cent(best.validation_accuracy), best.epoch)
                           : ""});
  }
  if (!std::isnan(last.validation_loss))
    metrics.push_back({"Validation loss", loss_text(last.validation_loss)});
  metrics.push_back(
      {"Training loss", loss_text(last.loss), fmt::format("the mean of epoch {}", last.epoch)});
  const StepRow all = merged(rows);
  metrics.push_back(
      {"Speed", three_digits(all.samples_per_second) + " samples/s",
       fmt::format("steps {} to {} took {}", rows[0].step, all.step, format_seconds(all.seconds))});
  if (const auto skipped = std::ranges::count(rows, 0.0, &StepRow::updated); skipped > 0) {
    metrics.push_back(
        {"Skipped steps", std::to_string(skipped), "their FP16 gradients overflowed"});
  }
  return metrics;
}

}  // namespace

void add_training_curves(Report& report, const std::vector<StepRow>& rows) {
  const std::vector<StepRow> epochs = by_epoch(rows);
  report.metrics(results(rows, epochs));
  report.block(plots(rows, epochs));
  report.heading("Epochs");
  report.sheet(epoch_sheet(epochs));
}

}  // namespace netlap
