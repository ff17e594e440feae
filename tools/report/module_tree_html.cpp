#include <algorithm>
#include <map>

#include "tools/profile/short_shapes.h"
#include "tools/report/module_tree.h"
#include "tools/report/op_sheet.h"
#include "tools/report/report.h"

namespace netlap {
namespace {

/// A module with this share of the step starts open, since the reader would open it first.
constexpr double kOpenShare = 0.5;

Markup span(const char* kind, const Markup& content) {
  return Markup::element("span", {{"class", kind}}, content);
}

class TreeWriter {
 public:
  explicit TreeWriter(const ProfileRecord& record)
      : record_(record), total_(record.op_seconds()), spans_(record.ops.size()) {
    for (const Span& span : record.timeline) spans_.at(span.launch).push_back(&span);
  }

  /// In the order in which they first run.
  Markup content(const Module& module) const {
    std::map<size_t, Markup> rows;
    for (const size_t op : module.ops) rows[op] = op_row(op, record_.ops[op].layer());
    for (const Module& child : module.children) rows[first_op(child)] = module_row(child);
    Markup all;
    for (const auto& [op, row] : rows) all += row;
    return all;
  }

 private:
  static size_t first_op(const Module& module) {
    size_t first = module.ops.empty() ? SIZE_MAX : std::ranges::min(module.ops);
    for (const Module& child : module.children) first = std::min(first, first_op(child));
    return first;
  }

  Markup summary(const Markup& name, const std::string& kind, double seconds) const {
    const double share = total_ > 0 ? seconds / total_ : 0;
    const Markup bar = Markup::element("i", {{"style", fmt::format("width:{:.1f}%", 100 * share)}});
    return Markup::element("summary", {},
                           span("name", name) + span("kind", kind) +
                               span("number", format_seconds(seconds)) +
                               span("number", share_cell(seconds, total_).text) + span("bar", bar));
  }

  Markup module_row(const Module& module) const {
    if (module.op_count == 1 && module.children.empty()) return op_row(module.ops[0], module.name);
    Markup name = module.name;
    if (module.repeats > 1) {
      name +=
          span("remark",
               fmt::format(" {} blocks of {}", module.repeats,
                           format_seconds(module.seconds / static_cast<double>(module.repeats))));
    }
    Markup::Attributes attributes;
    if (module.seconds >= kOpenShare * total_ && !module.children.empty())
      attributes.emplace_back("open", "");
    return Markup::element(
        "details", attributes,
        summary(name, fmt::format("{} ops", module.op_count), module.seconds) + content(module));
  }

  Report::Facts details(size_t index) const {
    const OpRecord& op = record_.ops[index];
    const std::string flop_rate = flop_rate_cell(record_, op.info.flops, op.running_seconds()).text;
    const std::string byte_rate =
        rate_cell(static_cast<double>(op.info.bytes) / 1e9, op.running_seconds()).text;
    Report::Facts facts = {
        {"nodes", join(op.nodes(), ", ")},
        {"shapes", short_shapes(op)},
        {"math", flop_rate.empty() ? "" : flop_rate + ' ' + flop_rate_column(record_).title},
        {"memory",
         byte_rate.empty() ? "" : format_bytes(op.info.bytes) + " at " + byte_rate + " GB/s"},
        {"engine", op.info.engine},
        {"note", op.info.note}};
    for (const Span* run : spans_[index]) {
      if (!op.kernels.empty())
        facts.emplace_back("kernel", format_seconds(run->end - run->start) + ": " + run->kernel);
    }
    if (spans_[index].empty()) facts.emplace_back("kernels", join(op.kernels, ", "));
    std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
    return facts;
  }

  Markup op_row(size_t index, const std::string& name) const {
    const OpRecord& op = record_.ops[index];
    const std::string kind =
        record_.training ? fmt::format("{}, {}", op.info.op, name_of(op.phase())) : op.info.op;
    return Markup::element("details", {{"id", op_anchor(index)}},
                           summary(name, kind, op.seconds) + facts_html(details(index)));
  }

  const ProfileRecord& record_;
  double total_;
  std::vector<std::vector<const Span*>> spans_;  ///< by op
};

}  // namespace

Markup module_tree_html(const ProfileRecord& record, const Module& root) {
  return Markup::element("div", {{"class", "tree"}}, TreeWriter(record).content(root));
}

std::string op_anchor(size_t op) { return fmt::format("op-{}", op); }

}  // namespace netlap
