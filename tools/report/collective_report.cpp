#include "tools/report/collective_report.h"

#include "runtime/base/text.h"
#include "tools/profile/collectives.h"
#include "tools/report/op_sheet.h"

namespace netlap {
namespace {

void report_measured(Report& report, const ProfileRecord& record,
                     const std::vector<Collective>& collectives) {
  Sheet sheet{{{"Collective"},
               {"Type"},
               {"Bytes", Align::Right},
               {"Start", Align::Right},
               {"Time", Align::Right},
               {"Hidden", Align::Right},
               {"Exposed", Align::Right}}};
  Collective all;
  const auto add_row = [&](std::string name, std::string type, Cell start, const Collective& row) {
    sheet.rows.push_back({std::move(name), std::move(type), Cell::bytes(row.bytes),
                          std::move(start), Cell::seconds(row.seconds),
                          share_cell(row.hidden_seconds, row.seconds),
                          Cell::seconds(std::max(row.seconds - row.hidden_seconds, 0.0))});
  };
  for (const Collective& collective : collectives) {
    const OpRecord& op = record.ops[collective.op];
    add_row(op.name(), std::string(name_of(op.inputs[0].dtype)), Cell::seconds(collective.start),
            collective);
    all.bytes += collective.bytes;
    all.seconds += collective.seconds;
    all.hidden_seconds += collective.hidden_seconds;
  }
  add_row("all", "", {}, all);
  const LaunchInfo& first = record.ops[collectives.front().op].info;
  report.heading("Collectives");
  report.paragraph(first.engine == "copy"
                       ? "There is one rank, so a copy stands in for each all-reduce, and shows "
                         "when it could start."
                       : fmt::format("All-reduce ({}) by {}, as rank 0 saw it. A time includes the "
                                     "wait for slower ranks.",
                                     first.detail, first.engine));
  report.sheet(sheet);
}

void report_predicted(Report& report, const ProfileRecord& record, const Prediction& prediction) {
  Sheet sheet{{{"Cards", Align::Right},
               {"Predicted step", Align::Right},
               {"Samples/s", Align::Right},
               {"Efficiency", Align::Right},
               {"Collectives", Align::Right},
               {"Hidden", Align::Right},
               {"Exposed", Align::Right}}};
  for (const PredictedStep& step : prediction.steps) {
    sheet.rows.push_back(
        {Cell::count(step.cards), Cell::seconds(step.step_seconds),
         rate_cell(static_cast<double>(record.batch * step.cards), step.step_seconds),
         share_cell(prediction.compute_seconds, step.step_seconds),
         Cell::seconds(step.collective_seconds),
         share_cell(step.collective_seconds - step.exposed_seconds, step.collective_seconds),
         Cell::seconds(step.exposed_seconds)});
  }
  report.heading("Prediction, not a measurement");
  report.paragraph(fmt::format(
      "For a batch of {} on each card, and a ring of {:g} GB/s with {} a hop. {}", record.batch,
      prediction.link.bytes_per_second / 1e9, format_seconds(prediction.link.latency_seconds),
      record.device.kind == DeviceKind::Cpu
          ? "A CPU waits for each collective, so none is hidden."
          : "It assumes that a collective does not slow the kernels beside it."));
  report.sheet(sheet);
}

}  // namespace

void report_collectives(Report& report, const ProfileRecord& record) {
  if (const std::vector<Collective> collectives = collectives_of(record); !collectives.empty()) {
    report_measured(report, record, collectives);
  }
  if (const std::optional<Prediction> prediction = predict_scaling(record)) {
    report_predicted(report, record, *prediction);
  }
}

}  // namespace netlap
