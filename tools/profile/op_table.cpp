#include "tools/profile/op_table.h"

#include <algorithm>

#include "runtime/base/digits.h"
#include "tools/profile/short_shapes.h"

namespace netlap {
namespace {

bool on_gpu(const ProfileRecord& record) { return record.device.kind == DeviceKind::Cuda; }

/// The share of the rate that the device's peaks allow, and which of them binds.
std::string roofline_cell(const ProfileRecord& record, const OpRecord& op) {
  const std::optional<Roofline> roofline = roofline_of(op, record.device);
  if (!roofline || op.seconds <= 0) return "";
  return fmt::format("{:.0f}% {}", 100 * roofline->seconds / op.running_seconds(),
                     roofline->memory_bound ? "mem " : "math");
}

std::string tensor_core_cell(const ProfileRecord& record, const OpRecord& op) {
  if (op.info.tensor_cores) return "yes";
  return on_gpu(record) && op.is_product() ? "no" : "";
}

/// For each op, the span that ran longest; null if it has none.
std::vector<const Span*> longest_spans(const ProfileRecord& record) {
  std::vector<const Span*> spans(record.ops.size());
  for (const Span& span : record.timeline) {
    const Span*& longest = spans[span.launch];
    if (longest == nullptr || span.end - span.start > longest->end - longest->start) {
      longest = &span;
    }
  }
  return spans;
}

/// A kernel's name says more than its engine's settings, which follow the first underscore.
std::string engine_text(const OpRecord& op, const Span* longest) {
  if (op.kernels.empty()) return op.info.on_host ? op.info.engine + " on the CPU" : op.info.engine;
  return fmt::format("{}{}: {}", op.info.engine.substr(0, op.info.engine.find('_')),
                     op.kernels.size() > 1 ? fmt::format(", {} kernels", op.kernels.size()) : "",
                     longest != nullptr ? longest->kernel : op.kernels.back());
}

void add_remarks(Table& table, const OpRecord& op, const std::string& engine) {
  constexpr int kLeastForEngine = 60;
  const std::string shapes = short_shapes(op);
  const int width = terminal_width() - 2;
  const int beside = width - display_width(shapes) - 3;
  if (beside >= std::min(display_width(engine), kLeastForEngine)) {
    table.add_remark(shapes + "   " + clipped(engine, beside));
  } else {
    table.add_remark(shapes);
    table.add_remark(clipped(engine, width));
  }
  if (!op.info.note.empty()) table.add_remark(op.info.note);
  if (op.overlap > 1.1) {
    table.add_remark(
        fmt::format("ran for {}, beside other ops", format_seconds(op.running_seconds())));
  }
}

}  // namespace

std::string op_table(const ProfileRecord& record, const std::vector<const OpRecord*>& ops) {
  const double total = record.op_seconds();
  const std::vector<const Span*> longest = longest_spans(record);
  Table table({{"Layer", Align::Left, 16},
               {"Phase", Align::Left, 0, 2},
               {"Op", Align::Left, 14},
               {"Time", Align::Right},
               {"Share", Align::Right},
               flop_column(record),
               {"GB/s", Align::Right, 0, 6},
               {"Roofline", Align::Right, 0, 3},
               {"TC", Align::Left, 0, 1}});
  for (const OpRecord* op : ops) {
    table.add({op->layer(), phase_cell(record, op->phase()), op->info.op, format_seconds(op->seconds),
               percent(op->seconds, total), flop_cell(record, op->info.flops, op->running_seconds()),
               rate_cell(static_cast<double>(op->info.bytes) / 1e9, op->running_seconds()),
               roofline_cell(record, *op), tensor_core_cell(record, *op)});
    add_remarks(table, *op, engine_text(*op, longest[op - record.ops.data()]));
  }
  return table.render();
}

std::string rate_cell(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? three_digits(amount / seconds, 3) : "";
}

std::string percent(double part, double whole) {
  return whole > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : "";
}

std::string phase_cell(const ProfileRecord& record, Phase phase) {
  return record.training ? std::string(name_of(phase)) : "";
}

Column flop_column(const ProfileRecord& record) {
  return {on_gpu(record) ? "TFLOP/s" : "GFLOP/s", Align::Right, 0, 4};
}

std::string flop_cell(const ProfileRecord& record, double flops, double seconds) {
  return rate_cell(flops / (on_gpu(record) ? 1e12 : 1e9), seconds);
}

}  // namespace netlap
