#include <algorithm>

#include "ops/launch/open_backend.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/explain/findings.h"
#include "tools/explain/remedies.h"
#include "tools/profile/collectives.h"
#include "tools/profile/decode.h"
#include "tools/profile/new_shapes.h"
#include "tools/profile/rank_step.h"
#include "tools/profile/saved_choices.h"
#include "tools/profile/step.h"
#include "tools/profile/trace.h"
#include "tools/report/op_sheet.h"
#include "tools/report/profile_report.h"

namespace netlap {

Command profile_command();

namespace {

ProfileRecord measure_decoding(const Arguments& arguments) {
  const TimingOptions timing = read_timing(arguments);
  ReadyStep step = time_decoding(arguments, open_backend(read_device(arguments)), timing);
  time_ops(step);
  step.record.findings = find_problems(step.record);
  return std::move(step.record);
}

ProfileRecord measure(const Arguments& arguments, const Rank& rank) {
  const bool has_collectives = rank.group->size() > 1 || arguments.has("link-speed");
  if (arguments.has("try") && (has_collectives || arguments.has("decode"))) {
    fail("--try is for one step on one device, not for --decode, --link-speed or several ranks");
  }
  if (has_collectives) {
    ProfileRecord record = profile_with_collectives(arguments, rank);
    record.findings = find_problems(record);
    return record;
  }
  if (arguments.has("decode")) return measure_decoding(arguments);
  // Pins and saved choices hold for one shape only.
  const int64_t new_shapes =
      arguments.has("pin") || arguments.has("choices") ? 0 : arguments.integer("new-shapes", 2);
  const TimingOptions timing = read_timing(arguments);
  const std::shared_ptr<Backend> backend = rank.backend();
  ReadyStep step = build_step(arguments, backend);
  save_choices(arguments, step.executable->program());
  time_step(step, timing);
  time_ops(step);
  step.record.findings = find_problems(step.record);
  if (arguments.has("try")) step.record.tried = try_remedies(arguments, step, backend);
  step.executable.reset();  // a plan for a new shape may need its memory
  if (step.model) step.record.new_shapes = time_new_shapes(*step.model, step.inputs, new_shapes);
  return std::move(step.record);
}

OptionGroup result_options() {
  OptionGroup results = report_options();
  results.options.push_back(
      {"trace", "FILE", "Write one step for Perfetto or chrome://tracing", Option::Kind::Output});
  results.options.push_back({"all", "", "List every op, not only the slowest"});
  return results;
}

ProfileRecord load_saved(const Arguments& arguments) {
  std::vector<Option> allowed = result_options().options;
  for (const Option& option : prediction_options().options) allowed.push_back(option);
  for (const auto& [name, values] : arguments.options) {
    if (std::ranges::count(allowed, name, &Option::name) == 0) {
      fail("--{} cannot change a saved profile", name);
    }
  }
  return load_record(arguments.operands[0]);
}

Status report_on(ProfileRecord record, const Arguments& arguments) {
  for (const Option& option : prediction_options().options) {
    if (arguments.has(option.name)) record.settings[option.name] = arguments.text(option.name);
  }
  const Report report = profile_report(record, arguments.has("all"), requested_formats(arguments));
  print_text(report.text());
  Json json = to_json(record);
  add_collectives(json, record);
  write_json(arguments, json);
  write_reports(arguments, report, op_csv_sheet(record));
  if (arguments.has("trace"))
    write_output(arguments, "trace", json_text(chrome_trace(record), false));
  return Status::Done;
}

Status profile(const Arguments& arguments) {
  if (is_saved_profile(arguments.operands[0])) return report_on(load_saved(arguments), arguments);
  const auto profile_as = [](const Arguments& own, const Rank& rank) {
    return report_on(measure(own, rank), own);
  };
  check_prediction_options(arguments.options);
  if (arguments.has("train")) return run_on_ranks(profile_command(), arguments, profile_as);
  for (const OptionGroup& group : {rank_options(), prediction_options()}) {
    for (const Option& option : group.options) {
      if (arguments.has(option.name)) fail("--{} needs --train", option.name);
    }
  }
  return profile_as(arguments, only_rank(read_device(arguments)));
}

}  // namespace

Command profile_command() {
  std::vector<OptionGroup> groups = step_options();
  const OptionGroup lengths{
      "Changing lengths",
      {{"decode", "N", "Generate N tokens with a decoder or its folder, and profile the last step"},
       {"new-shapes", "N",
        "How many shorter inputs to plan for, if a length is dynamic (default: 2)"}}};
  groups.insert(groups.begin(),
                {result_options(),
                 {"Remedies", {{"try", "", "Apply each remedy that netlap can, and time it"}}},
                 lengths});
  groups.insert(groups.end(), {rank_options(), prediction_options()});
  return {.name = "profile",
          .summary = "Time a step and each op in it, and say what to change",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap profile resnet50 --batch 64 --precision fp16",
                       "netlap profile model.onnx --dim samples=160000 --trace step.json",
                       "netlap profile conv:c=64,k=33,h=128,w=128,kernel=3 --train",
                       "netlap profile resnet50 --train --precision fp16 --link-speed 25",
                       "netlap profile whisper-small --decode 64 --precision fp16",
                       "netlap profile saved.json --all --html report.html"},
          .groups = groups,
          .run = profile};
}

}  // namespace netlap
