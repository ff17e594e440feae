#include "tools/report/op_sheet.h"

#include <algorithm>

#include "runtime/base/digits.h"
#include "tools/profile/short_shapes.h"
#include "tools/report/module_tree.h"

namespace netlap {
namespace {

bool on_gpu(const ProfileRecord& record) { return record.device.kind == DeviceKind::Cuda; }

/// The fraction of its roofline that the op reaches, and whether memory or math bounds it.
Cell roofline_cell(const ProfileRecord& record, const OpRecord& op) {
  const std::optional<Roofline> roofline = roofline_of(op, record.device);
  if (!roofline || op.seconds <= 0) return {};
  Cell cell = Cell::share(roofline->seconds / op.running_seconds());
  cell.text = fmt::format("{:.0f}% {}", *cell.value, roofline->memory_bound ? "mem " : "math");
  return cell;
}

Cell tensor_core_cell(const ProfileRecord& record, const OpRecord& op) {
  if (op.info.tensor_cores) return "yes";
  return on_gpu(record) && op.is_product() ? "no" : "";
}

Cell gigaflop_cell(const OpRecord& op) {
  const double gigaflops = op.info.flops / 1e9;
  return {gigaflops > 0 ? fmt::format("{:.2f}", gigaflops) : "", gigaflops};
}

bool ran_concurrently(const OpRecord& op) { return op.overlap > 1.1; }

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

/// Leaves out the engine's knobs, which follow its first underscore, to make room for the kernel.
std::string engine_text(const OpRecord& op, const Span* longest) {
  if (op.kernels.empty()) return op.info.on_host ? op.info.engine + " on the CPU" : op.info.engine;
  return fmt::format("{}{}: {}", op.info.engine.substr(0, op.info.engine.find('_')),
                     op.kernels.size() > 1 ? fmt::format(", {} kernels", op.kernels.size()) : "",
                     longest != nullptr ? longest->kernel : op.kernels.back());
}

/// The lines under an op's row in the terminal. Shapes and engine share one if they fit.
std::vector<std::string> remarks_on(const OpRecord& op, const std::string& engine) {
  constexpr int kMinEngineWidth = 60;
  const int width = terminal_width() - 2;
  std::vector<std::string> lines = {short_shapes(op)};
  const int beside = width - display_width(lines[0]) - 3;
  if (beside >= std::min(display_width(engine), kMinEngineWidth)) {
    lines[0] += "   " + clipped(engine, beside);
  } else {
    lines.push_back(clipped(engine, width));
  }
  if (!op.info.note.empty()) lines.push_back(op.info.note);
  if (ran_concurrently(op)) {
    lines.push_back("ran for " + format_seconds(op.running_seconds()) + ", beside other ops");
  }
  return lines;
}

}  // namespace

Ops in_program_order(const ProfileRecord& record) {
  Ops ops;
  for (const OpRecord& op : record.ops) ops.push_back(&op);
  return ops;
}

Ops slowest_first(const ProfileRecord& record) {
  Ops ops = in_program_order(record);
  std::ranges::stable_sort(ops, std::greater(), [](const OpRecord* op) { return op->seconds; });
  return ops;
}

Sheet op_sheet(const ProfileRecord& record, const Ops& ops) {
  const auto detail = [](const char* title, Align align = Align::Left) {
    const Formats formats = align == Align::Right ? kDocuments : kMarkdown;
    return Column{.title = title, .align = align, .drop_priority = 1, .formats = formats};
  };
  Sheet sheet{{detail("#", Align::Right),
               {"Layer", Align::Left, 16},
               {"Phase", Align::Left, 0, 2},
               {"Op", Align::Left, 14},
               {"Time", Align::Right},
               {"Share", Align::Right},
               flop_rate_column(record),
               {"GB/s", Align::Right, 0, 6},
               {"Roofline", Align::Right, 0, 3},
               {"TC", Align::Left, 0, 1},
               detail("Ran for", Align::Right),
               detail("GFLOP", Align::Right),
               detail("Moved", Align::Right),
               detail("Shapes"),
               detail("Engine"),
               detail("Kernels"),
               detail("Note")}};
  const double total = record.op_seconds();
  const std::vector<const Span*> longest = longest_spans(record);
  for (const OpRecord* op : ops) {
    const LaunchInfo& info = op->info;
    const ptrdiff_t index = op - record.ops.data();
    const double running = op->running_seconds();
    sheet.rows.push_back({Cell::count(index), op->layer(), phase_cell(record, op->phase()), info.op,
                          Cell::seconds(op->seconds), share_cell(op->seconds, total),
                          flop_rate_cell(record, info.flops, running),
                          rate_cell(static_cast<double>(info.bytes) / 1e9, running),
                          roofline_cell(record, *op), tensor_core_cell(record, *op),
                          ran_concurrently(*op) ? Cell::seconds(running) : Cell(),
                          gigaflop_cell(*op), Cell::bytes(info.bytes), short_shapes(*op),
                          info.engine, join(op->kernels, ", "), info.note});
    sheet.links.push_back(op_anchor(index));
    sheet.remarks.push_back(remarks_on(*op, engine_text(*op, longest[index])));
  }
  return sheet;
}

Sheet op_csv_sheet(const ProfileRecord& record) {
  Sheet sheet;
  for (const char* title : {"#", "layer", "op", "phase", "time", "share", "of roofline", "GFLOP",
                            "moved", "tensor cores", "shapes", "engine", "kernels", "note"}) {
    sheet.columns.push_back({title});
  }
  const double total = std::max(record.op_seconds(), 1e-12);
  for (const OpRecord* op : slowest_first(record)) {
    const LaunchInfo& info = op->info;
    sheet.rows.push_back({Cell::count(op - record.ops.data()), op->layer(), info.op,
                          std::string(name_of(op->phase())), Cell::seconds(op->seconds),
                          share_cell(op->seconds, total), roofline_cell(record, *op),
                          gigaflop_cell(*op), Cell::bytes(info.bytes),
                          info.tensor_cores ? "yes" : "no", short_shapes(*op), info.engine,
                          join(op->kernels, ", "), info.note});
  }
  return sheet;
}

Cell rate_cell(double amount, double seconds) {
  if (amount <= 0 || seconds <= 0) return {};
  return {three_digits(amount / seconds, 3), amount / seconds};
}

Cell share_cell(double part, double whole) {
  return whole > 0 ? Cell::share(part / whole) : Cell();
}

Cell phase_cell(const ProfileRecord& record, Phase phase) {
  return record.training ? std::string(name_of(phase)) : "";
}

Column flop_rate_column(const ProfileRecord& record) {
  return {on_gpu(record) ? "TFLOP/s" : "GFLOP/s", Align::Right, 0, 4};
}

Cell flop_rate_cell(const ProfileRecord& record, double flops, double seconds) {
  return rate_cell(flops / (on_gpu(record) ? 1e12 : 1e9), seconds);
}

}  // namespace netlap
