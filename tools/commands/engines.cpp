#include <algorithm>
#include <set>

#include "models/builtin/single_layer.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/candidates.h"
#include "tools/explain/symptoms.h"
#include "tools/profile/saved_choices.h"
#include "tools/profile/step.h"
#include "tools/report/profile_report.h"

namespace netlap {
namespace {

std::vector<CandidateList> with_alternatives(const ProfileRecord& record) {
  std::vector<CandidateList> found;
  for (const OpRecord& op : record.ops) {
    if (op.is_product() || op.info.engine_choice.candidates.size() > 1) found.push_back({op});
  }
  return found;
}

std::vector<CandidateList> launches_of(const ProfileRecord& record, const std::string& node) {
  std::vector<CandidateList> found;
  for (const OpRecord& op : record.ops) {
    if (op.layer() == node || std::ranges::count(op.nodes(), node) > 0) found.push_back({op});
  }
  if (!found.empty()) return found;
  std::set<std::string> similar;
  for (const OpRecord& op : record.ops) {
    if (similar.size() < 5 && op.name().find(node) != std::string::npos) similar.insert(op.name());
  }
  fail("no launch does the work of a node or module named \"{}\"; {}", node,
       similar.empty() ? "without --node, this command lists them"
                       : "the nearest are " + join(similar, ", "));
}

/// Profiles a step. Unlike `time_step` it may time a single run, since some engines are very slow.
ProfileRecord trace(ReadyStep step, const Arguments& arguments) {
  const double warmup = arguments.number("warmup", 0);
  const Stopwatch watch;
  do {
    step.record.step = StepTime::of({step.executable->recording().time(1)});
  } while (watch.seconds() < warmup);
  time_ops(step);
  return std::move(step.record);
}

/// Rebuilds the step with `engine` pinned, and returns the profile of the same launch; nothing if
/// the pin fails or changes the launch in another way.
std::optional<OpRecord> trace_pinned(const OpRecord& op, const std::string& engine,
                                     const Arguments& arguments,
                                     const std::shared_ptr<Backend>& backend) {
  if (engine == op.info.engine) return op;
  progress(fmt::format("tracing {} on {}", op.name(), engine));
  Arguments pinned = arguments.with("pin", op.name() + '=' + engine);
  // Pin the rewrite too, or the engine would first be sought for the op in its original form.
  const std::string& rewrite = op.info.region_choice.winner;
  if (!rewrite.empty()) pinned.options["pin"].push_back(op.name() + '=' + rewrite);
  try {
    for (const OpRecord& other : trace(build_step(pinned, backend), arguments).ops) {
      const bool same =
          other.name() == op.name() && other.info.op == op.info.op && other.inputs == op.inputs;
      if (same && other.info.engine == engine) return other;
    }
  } catch (const Error& error) {
    notice(error.what());
  }
  return {};
}

std::string recorded_kernels(std::string_view joined) {
  constexpr std::string_view kBetween = " + ";
  OpRecord op;
  for (size_t end = 0; (end = joined.find(kBetween)) != std::string_view::npos;) {
    op.kernels.emplace_back(joined.substr(0, end));
    joined.remove_prefix(end + kBetween.size());
  }
  op.kernels.emplace_back(joined);
  return kernel_names(op);
}

/// Autotuning records each engine's time and kernels. Where it did not run (on the CPU, and under
/// --tune off or --deterministic), each engine is pinned and profiled in turn.
void trace_candidates(CandidateList& listing, double seconds, const Arguments& arguments,
                      const std::shared_ptr<Backend>& backend) {
  Choice& choice = listing.op.info.engine_choice;
  const bool raced = fastest(choice) != nullptr;
  choice.candidates = fastest_first(choice);
  const Stopwatch watch;
  for (Measurement& candidate : choice.candidates) {
    if (!candidate.kernel.empty()) {
      listing.kernels[candidate.name] = recorded_kernels(candidate.kernel);
      continue;
    }
    const bool in_time = watch.seconds() + 5 * candidate.seconds < seconds;
    if (!candidate.rejected.empty() || (!in_time && candidate.name != choice.winner)) continue;
    const std::optional<OpRecord> op = trace_pinned(listing.op, candidate.name, arguments, backend);
    if (!op) continue;
    listing.kernels[candidate.name] = kernel_names(*op);
    if (raced) continue;
    candidate.seconds = op->seconds;
    candidate.workspace_bytes = op->workspace_bytes;
  }
}

Status engines(const Arguments& arguments) {
  const double seconds = arguments.number("duration", 10);
  read_timing(arguments);  // so that a bad --warmup is reported before the work
  const std::shared_ptr<Backend> backend = open_backend(read_device(arguments));
  const bool lists_all = arguments.has("node") || is_single_layer(arguments.operands.front());
  ReadyStep step = build_step(lists_all ? arguments.with("tune-all", "") : arguments, backend);
  save_choices(arguments, step.executable->program());
  const ProfileRecord record = trace(std::move(step), arguments);
  std::vector<CandidateList> listings = arguments.has("node")
                                            ? launches_of(record, arguments.text("node"))
                                            : with_alternatives(record);
  const auto of_first_node = [&](const CandidateList& one) {
    return one.op.name() == listings[0].op.name();
  };

  Report report(fmt::format("{}: {}, batch {}", record.model, record.precision, record.batch));
  report.facts(setup_facts(record));
  if (listings.empty()) {
    report.paragraph("Each launch of this step has one engine only.");
  } else if (arguments.has("node") || std::ranges::all_of(listings, of_first_node)) {
    for (CandidateList& listing : listings) trace_candidates(listing, seconds, arguments, backend);
    add_candidates(report, listings);
  } else {
    report.sheet(overview_of(listings));
    report.paragraph("--node NAME lists all candidates of one node.");
  }
  print_text(report.text());
  const auto listing_json = [&](const CandidateList& listing) {
    Json json = to_json(listing.op, record.device);
    json.add("kernels_by_engine", Json::of(listing.kernels));
    return json;
  };
  write_json(arguments, Json::object({{"schema", kSchema},
                                      {"device", record.device.name},
                                      {"libraries", record.device.libraries},
                                      {"ops", Json::array(listings, listing_json)}}));
  return Status::Done;
}

}  // namespace

Command engines_command() {
  std::vector<OptionGroup> groups = step_options();
  std::erase_if(groups,
                [](const OptionGroup& group) { return group.title == timing_options().title; });
  groups.insert(
      groups.begin(),
      {"Engines",
       {{"node", "NAME", "The node or module whose candidates to list"},
        {"warmup", "S", "Seconds of warm-up before each trace (default: 0)"},
        {"duration", "S", "Seconds for timing each launch's untuned candidates (default: 10)"}}});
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
