#include "tools/profile/profile_view.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tools/profile/op_table.h"

namespace netlap {
namespace {

constexpr size_t kSlowestShown = 10;
constexpr size_t kCopiesShown = 5;

using Ops = std::vector<const OpRecord*>;

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// A sum over ops.
struct Work {
  size_t ops = 0;
  double seconds = 0;
  double running_seconds = 0;
  double flops = 0;
  double bytes = 0;

  void add(const OpRecord& op) {
    ++ops;
    seconds += op.seconds;
    running_seconds += op.running_seconds();
    flops += op.info.flops;
    bytes += static_cast<double>(op.info.bytes);
  }
};

/// The sums for each key, the slowest first.
template <class KeyOf>
auto totals_by(const ProfileRecord& record, KeyOf key_of) {
  using Key = decltype(key_of(OpRecord{}));
  std::map<Key, Work> sums;
  for (const OpRecord& op : record.ops) sums[key_of(op)].add(op);
  std::vector<std::pair<Key, Work>> sorted(sums.begin(), sums.end());
  std::ranges::stable_sort(sorted, {}, [](const auto& entry) { return -entry.second.seconds; });
  return sorted;
}

class ProfileView {
 public:
  explicit ProfileView(const ProfileRecord& record)
      : record_(record), total_(record.op_seconds()) {}

  std::string summary() const {
    const ProfileRecord& r = record_;
    std::string text = wrapped(
        fmt::format("{}: {} in {}, batch {}, on {}{}", r.model,
                    r.training ? "training" : "inference", r.precision, r.batch, r.device.name,
                    r.device.kind == DeviceKind::Cuda ? "" : ", " + counted(r.threads, "thread")));
    text += '\n' +
            fact("Step", format_seconds(r.step.median),
                 fmt::format("min {}, p95 {}, over {}", format_seconds(r.step.min),
                             format_seconds(r.step.p95), counted(r.step.samples.size(), "timing")));
    text += fact("Samples/s", rate_cell(static_cast<double>(r.batch), r.step.median), flop_rate());
    text += fact(
        "Peak memory", format_bytes(r.peak_bytes()),
        fmt::format("activations {}, {} {}", format_bytes(r.arena_bytes),
                    r.training ? "weights and state" : "weights", format_bytes(r.weight_bytes)));
    text += fact("Sum of ops", format_seconds(total_), gap());
    if (const Transfers& t = r.transfers; t.upload_bytes + t.download_bytes > 0) {
      text += fact("Transfers", format_seconds(t.upload_seconds + t.download_seconds),
                   fmt::format("not in the step: {} in, {} out", format_bytes(t.upload_bytes),
                               format_bytes(t.download_bytes)));
    }
    return text +
           fact("Compiled in", format_seconds(r.compile_seconds),
                r.tuning_seconds > 0 ? "tuning took " + format_seconds(r.tuning_seconds) : "");
  }

  std::string kinds() const {
    constexpr double kFullBar = 20;
    auto totals = totals_by(record_, [](const OpRecord& op) { return std::pair(op.phase(), op.info.op); });
    std::ranges::stable_sort(totals, {}, [](const auto& entry) { return entry.first.first; });
    Table table({{"Phase", Align::Left, 0, 1},
                 {"Kind", Align::Left, 12},
                 {"Ops", Align::Right},
                 {"Time", Align::Right},
                 {"Share", Align::Right},
                 flop_column(record_),
                 {"GB/s", Align::Right, 0, 5},
                 {"", Align::Left, 0, 6}});
    for (const auto& [key, work] : totals) {
      const double bar = total_ > 0 ? std::round(kFullBar * work.seconds / total_) : 0;
      table.add({phase_cell(record_, key.first), key.second, std::to_string(work.ops),
                 format_seconds(work.seconds), percent(work.seconds, total_),
                 flop_cell(record_, work.flops, work.running_seconds),
                 rate_cell(work.bytes / 1e9, work.running_seconds),
                 std::string(static_cast<size_t>(bar), '#')});
    }
    return '\n' + table.render();
  }

  /// For training, where one layer's work is spread over the phases.
  std::string layers() const {
    auto totals = totals_by(record_, [](const OpRecord& op) { return op.layer(); });
    totals.resize(std::min(totals.size(), kSlowestShown));
    Table table({{"Layer", Align::Left, 16},
                 {"Forward", Align::Right},
                 {"Backward", Align::Right},
                 {"Update", Align::Right, 0, 1},
                 {"Share", Align::Right}});
    for (const auto& [layer, work] : totals) {
      std::array<double, 3> phases{};
      for (const OpRecord& op : record_.ops) {
        if (op.layer() == layer) phases[static_cast<size_t>(op.phase())] += op.seconds;
      }
      std::vector<std::string> cells = {layer};
      for (const double seconds : phases)
        cells.push_back(seconds > 0 ? format_seconds(seconds) : "");
      cells.push_back(percent(work.seconds, total_));
      table.add(std::move(cells));
    }
    return "\nSlowest layers\n" + table.render();
  }

  /// By phase, and within it by layer, in the order in which they first run.
  std::string all_ops() const {
    Ops ops = pointers();
    if (record_.training) {
      std::map<std::pair<Phase, std::string>, size_t> places;
      for (const OpRecord* op : ops) places.emplace(std::pair(op->phase(), op->layer()), places.size());
      std::ranges::stable_sort(ops, {}, [&](const OpRecord* op) {
        return std::pair(op->phase(), places.at({op->phase(), op->layer()}));
      });
    }
    return "\nAll ops\n" + op_table(record_, ops);
  }

  /// The slowest, and then the copies and fallbacks that are not among them.
  std::string notable_ops() const {
    Ops ops = pointers();
    std::ranges::stable_sort(ops, {}, [](const OpRecord* op) { return -op->seconds; });
    if (ops.size() <= kSlowestShown) return '\n' + op_table(record_, ops);
    std::string text =
        fmt::format("\nSlowest {} of {} ops (--all lists every one)\n{}", kSlowestShown, ops.size(),
                    op_table(record_, {ops.begin(), ops.begin() + kSlowestShown}));
    ops.erase(ops.begin(), ops.begin() + kSlowestShown);
    std::erase_if(ops, [](const OpRecord* op) { return op->info.op != "Copy" && !op->info.on_host; });
    if (ops.empty()) return text;
    const size_t copies = ops.size();
    ops.resize(std::min(copies, kCopiesShown));
    return fmt::format("{}\nOther copies and fallbacks{}\n{}", text,
                       copies > ops.size() ? fmt::format(" ({} of {})", ops.size(), copies) : "",
                       op_table(record_, ops));
  }

  std::string findings() const {
    if (record_.findings.empty()) return "\nNo findings.\n";
    std::string text = "\nFindings\n";
    int number = 0;
    for (const Finding& finding : record_.findings) {
      const std::string lead = fmt::format("{}. ", ++number);
      text += wrapped(subject_of(finding) + finding.cause, lead);
      text += wrapped(finding.remedy, std::string(lead.size(), ' ') + "Remedy: ");
      text += wrapped(
          fmt::format("{} of its {} ({})", format_seconds(finding.saving_seconds),
                      format_seconds(finding.seconds), finding.measured ? "measured" : "estimated"),
          std::string(lead.size(), ' ') + "Saving: ");
    }
    return text;
  }

 private:
  static std::string fact(std::string_view name, const std::string& value,
                          const std::string& more) {
    const std::string start = fmt::format("{:12}{:>10}", name, value);
    return more.empty() ? start + '\n' : wrapped(more, start + "   ");
  }

  std::string subject_of(const Finding& finding) const {
    if (finding.op.empty()) return "";
    const auto op = std::ranges::find(record_.ops, finding.op, &OpRecord::name);
    const size_t count = finding.rows.size();
    return (op != record_.ops.end() ? op->layer() : finding.op) +
           (count > 1 ? fmt::format(" and {} more: ", count - 1) : ": ");
  }

  std::string flop_rate() const {
    Work work;
    for (const OpRecord& op : record_.ops) work.add(op);
    const std::string rate = flop_cell(record_, work.flops, record_.step.median);
    return rate.empty() ? "" : rate + ' ' + flop_column(record_).title;
  }

  std::string gap() const {
    const double step = record_.step.median;
    return fmt::format("{} {} the step; {}, timed by {}", percent(std::abs(step - total_), step),
                       total_ <= step ? "under" : "over", counted(record_.ops.size(), "op"),
                       record_.method);
  }

  Ops pointers() const {
    Ops ops;
    for (const OpRecord& op : record_.ops) ops.push_back(&op);
    return ops;
  }

  const ProfileRecord& record_;
  double total_;
};

}  // namespace

std::string render_profile(const ProfileRecord& record, bool all_ops) {
  const ProfileView view(record);
  if (record.ops.empty()) return view.summary();
  return view.summary() + (record.ops.size() > 1 ? view.kinds() : "") +
         (record.training ? view.layers() : "") + (all_ops ? view.all_ops() : view.notable_ops()) +
         view.findings();
}

}  // namespace netlap
