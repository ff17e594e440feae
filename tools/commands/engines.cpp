#include <algorithm>
#include <map>
#include <set>

#include "ops/open_backend.h"
#include "tools/explain/layers.h"
#include "tools/explain/symptoms.h"
#include "tools/profile_view.h"
#include "tools/report/profile_report.h"
#include "tools/shared_options.h"
#include "tools/step.h"

namespace netlap {
namespace {

constexpr Align kRight = Align::Right;

using Launches = std::vector<OpRecord*>;

bool has_alternatives(const OpRecord& op) {
  return is_product(op) || op.engine_choice.candidates.size() > 1;
}

Launches launches_of(ProfileRecord& record, const std::string& node) {
  Launches found;
  for (OpRecord& op : record.ops) {
    if (op.layer == node || std::ranges::count(op.nodes, node) > 0) found.push_back(&op);
  }
  if (!found.empty()) return found;
  std::set<std::string> similar;
  for (const OpRecord& op : record.ops) {
    if (similar.size() < 5 && op.name.find(node) != std::string::npos) similar.insert(op.name);
  }
  fail("no launch does the work of a node or module named \"{}\"; {}", node,
       similar.empty() ? "without --node, this command lists them"
                       : "the nearest are " + join(similar, ", "));
}

std::vector<Measurement> fastest_first(const Choice& choice) {
  std::vector<Measurement> candidates = choice.candidates;
  std::ranges::stable_sort(candidates, {}, [](const Measurement& one) {
    return std::tuple(!one.rejected.empty(), one.seconds == 0, one.seconds);
  });
  return candidates;
}

Sheet candidate_sheet(const Choice& choice, const char* noun) {
  Sheet sheet{{{""},
               {noun},
               {"time", kRight},
               {"ratio", kRight},
               {"workspace", kRight},
               {"tensor cores"},
               {"deterministic"}}};
  sheet.columns.push_back({"", Align::Left, 24, 1});
  const Measurement* best = fastest(choice);
  for (const Measurement& one : fastest_first(choice)) {
    std::vector<Cell> row = {one.name == choice.winner ? ">" : "", one.name};
    if (one.seconds > 0) {
      row.insert(row.end(), {Cell::seconds(one.seconds),
                             best ? Cell::ratio(one.seconds / best->seconds) : Cell(),
                             Cell::bytes(one.workspace_bytes)});
    } else {
      row.insert(row.end(), {"not timed", "", ""});
    }
    row.insert(row.end(), {one.tensor_cores ? "yes" : "no", one.deterministic ? "yes" : "no"});
    row.emplace_back(one.rejected.empty() ? "" : "dropped: " + one.rejected);
    sheet.rows.push_back(std::move(row));
  }
  return sheet;
}

/// The option that pins the best of the candidates that were not chosen.
std::string example_pin(const Launches& launches) {
  for (const OpRecord* op : launches) {
    for (const Measurement& one : fastest_first(op->engine_choice)) {
      if (one.name == op->engine_choice.winner || !one.rejected.empty()) continue;
      return shell_option("pin", op->name + '=' + one.name);
    }
  }
  return "--pin NODE=CANDIDATE";
}

void add_candidates(Report& report, const Launches& launches) {
  std::set<std::string> regions;
  for (const OpRecord* op : launches) {
    const Choice& region = op->region_choice;
    if (region.candidates.size() < 2 || !regions.insert(region.key).second) continue;
    report.heading(fmt::format("Ways to compute {} ({}), each with the copies it needs", op->name,
                               name_of(op->phase)));
    report.sheet(candidate_sheet(region, "rewrite"));
  }
  for (const OpRecord* op : launches) {
    report.heading(fmt::format("{} of {}: {}", op->op, op->name, short_shapes(*op)));
    Report::Facts facts = {{"engine", op->engine}};
    if (!op->kernels.empty()) facts.emplace_back("kernel", join(op->kernels, ", "));
    facts.emplace_back("in the step", format_seconds(op->seconds));
    report.facts(facts);
    if (op->engine_choice.candidates.empty()) continue;
    report.sheet(candidate_sheet(op->engine_choice, "engine and knobs"));
  }
}

Sheet overview_of(const Launches& launches) {
  Sheet sheet{{{"node", Align::Left, 24},
               {"op"},
               {"time", kRight},
               {"candidates", kRight},
               {"over first choice", kRight, 0, 1},
               {"chosen", Align::Left, 24}}};
  for (const OpRecord* op : launches) {
    const Choice& choice = op->engine_choice;
    const Measurement* winner = timed_winner(choice);
    const bool known = winner && choice.candidates.front().seconds > 0;
    sheet.rows.push_back(
        {op->name, op->op, Cell::seconds(op->seconds),
         Cell::count(std::max<int64_t>(1, std::ssize(choice.candidates))),
         known ? Cell::ratio(choice.candidates.front().seconds / winner->seconds) : Cell(),
         engine_label(op->engine, op->region_choice)});
  }
  return sheet;
}

ProfileRecord trace(Step step) {
  step.record.step = StepTime::of({step.executable->recording().time(1)});
  time_ops(step);
  return std::move(step.record);
}

/// The CPU's engines come in order of merit and are never raced, so each is pinned and timed here.
void time_by_pinning(const Launches& launches, const ProfileRecord& record,
                     const Arguments& arguments, const std::shared_ptr<Backend>& backend) {
  std::map<std::string, ProfileRecord> by_pin;
  for (OpRecord* op : launches) {
    for (Measurement& candidate : op->engine_choice.candidates) {
      const std::string pin = op->name + '=' + candidate.name;
      try {
        if (!by_pin.contains(pin)) {
          by_pin.emplace(pin, trace(build_step(arguments.with("pin", pin), backend)));
        }
      } catch (const InputError&) {
        continue;  // it stays in the list, as not timed
      }
      const OpRecord& pinned = by_pin[pin].ops.at(op - record.ops.data());
      candidate.seconds = pinned.seconds;
      candidate.workspace_bytes = pinned.workspace_bytes;
    }
  }
}

Status engines(const Arguments& arguments) {
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  Step step = build_step(arguments, backend);
  save_choices(arguments, step.executable->program());
  ProfileRecord record = trace(std::move(step));
  Launches launches;
  std::set<std::string> nodes;
  for (OpRecord& op : record.ops) {
    if (!has_alternatives(op)) continue;
    launches.push_back(&op);
    nodes.insert(op.name);
  }
  if (arguments.has("node")) launches = launches_of(record, arguments.text("node"));

  Report report(fmt::format("{}: {}, batch {}", record.model, record.precision, record.batch));
  report.facts(setting_of(record));
  if (launches.empty()) {
    report.paragraph("Each launch of this step has one engine only.");
  } else if (arguments.has("node") || nodes.size() == 1) {
    if (record.device.kind == DeviceKind::Cpu)
      time_by_pinning(launches, record, arguments, backend);
    add_candidates(report, launches);
    report.heading("To choose");
    report.facts(
        {{"one node", example_pin(launches)},
         {"all nodes", "--save-choices FILE keeps them, and --choices FILE repeats them"}});
  } else {
    report.sheet(overview_of(launches));
    report.paragraph("--node NAME lists all candidates of one node.");
  }
  print_text(report.text());
  const auto op_json = [&](const OpRecord* op) { return to_json(*op, record.device); };
  write_json(arguments, Json::object({{"schema", kSchema},
                                      {"device", record.device.name},
                                      {"libraries", record.device.libraries},
                                      {"ops", Json::array(launches, op_json)}}));
  return Status::Done;
}

}  // namespace

Command engines_command() {
  std::vector<OptionGroup> groups = step_options();
  std::erase_if(groups,
                [](const OptionGroup& group) { return group.title == timing_options().title; });
  groups.insert(groups.begin(),
                {"Engines", {{"node", "NAME", "The node or module whose candidates to list"}}});
  groups.push_back({"Results", {json_option()}});
  return {.name = "engines",
          .summary = "Show which engine each node runs on, and all that were tried",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap engines resnet50 --precision fp16 --batch 64",
                       "netlap engines resnet50 --precision fp16 --batch 64 --node layer1.0.conv2"},
          .groups = std::move(groups),
          .run = engines};
}

}  // namespace netlap
