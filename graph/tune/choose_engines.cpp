#include "graph/tune/choose_engines.h"

#include <algorithm>

#include "graph/tune/trial.h"
#include "ops/primitives/recurrent.h"
#include "runtime/base/text.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {
namespace {

bool left_some_out(const Choice& choice) {
  return std::ranges::any_of(choice.candidates, [](const Measurement& candidate) {
    return candidate.seconds == 0 && candidate.rejected.empty();
  });
}

class EngineChoice {
 public:
  EngineChoice(const Call& call, Launch& launch, Selection& selection)
      : call_(call),
        launch_(launch),
        origin_(launch.info.origin),
        selection_(selection),
        options_(selection.options()),
        choice_(launch.info.engine_choice) {}

  void make(PlanFor purpose) {
    // Only products have rivals worth a key, a lookup on disk and a line in the saved choices.
    // A recurrence is chaotic on random weights, so no right engine would pass the check.
    const bool is_contested =
        call_.op.numerics() == Numerics::Multiplies && !call_.op.as<Recurrent>();
    if (is_contested) choice_.key = selection_.key_for(to_string(call_));
    if (is_contested && selection_.measures()) {
      const std::optional<Choice> known = selection_.tuner().recall(choice_.key);
      if (known && !(options_.tune_all && left_some_out(*known))) choice_ = *known;
    }
    const bool is_asked_for =
        purpose == PlanFor::Run && (take_pinned() || (is_contested && take_saved()));
    if (!is_asked_for && !take_recalled()) {
      const std::vector<Engine> engines = selection_.engines(call_);
      if (engines.empty()) fail("{}: nothing can run {}", origin_.label(), to_string(call_));
      if (is_contested && selection_.measures() && selection_.tuner().has_budget()) race(engines);
      if (!launch_.kernel) take_first(engines);
    }
    choice_.winner = launch_.info.engine;
  }

 private:
  bool take(const std::string& name) {
    const std::optional<Engine> engine = selection_.backend().find_engine(call_, name);
    if (!engine) return false;
    if (const std::string_view why = selection_.objection_to(*engine); !why.empty())
      fail("{}", why);
    install(*engine, options_, launch_);
    return true;
  }

  /// Takes an engine that the user asked for, so its failure is an error.
  bool insist_on(const std::string& name) {
    try {
      return take(name);
    } catch (const Error& error) {
      fail("{} cannot use \"{}\": {}", origin_.label(), name, error.what());
    }
  }

  bool take_pinned() {
    for (const std::string& name : selection_.pinned(origin_)) {
      if (!insist_on(name)) continue;
      selection_.mark_met(origin_, name);
      return true;
    }
    return false;
  }

  bool take_saved() {
    const std::optional<std::string> name = selection_.saved(choice_.key, origin_);
    if (name && !insist_on(*name)) {
      fail("{}: the saved choice \"{}\" is not on offer here", origin_.label(), *name);
    }
    return name.has_value();
  }

  bool take_recalled() {
    try {
      return !choice_.winner.empty() && take(choice_.winner);
    } catch (const Error&) {
      return false;  // the race is run again
    }
  }

  void race(const std::vector<Engine>& engines) {
    Race race{.key = choice_.key,
              .label = fmt::format("{} {}", call_.op.name(), origin_.layer()),
              .is_ranked = true,
              .tolerance = tolerance_for(call_.inputs[0].dtype, call_.allow_tf32)};
    if (!options_.tune_all) {
      race.flops = call_.flops();
      const DeviceInfo& device = selection_.backend().device().info();
      race.good_seconds =
          5 * std::max(race.flops / device.peak_flops(launch_.info.math),
                       static_cast<double>(call_.bytes()) / device.bytes_per_second);
    }
    const auto trial = [this](const Engine& engine) {
      return [this, engine] { return trial_of(call_, engine, options_); };
    };
    for (const Engine& engine : engines) {
      if (!engine.plain) {
        race.contenders.push_back(
            {engine.name, trial(engine), engine.slow_to_build, !engine.tensor_cores});
      } else if (!race.last_resort) {
        race.last_resort = {engine.name, trial(engine)};
        Engine reference = engine;
        if (engine.instantiate_spot_check) reference.instantiate = engine.instantiate_spot_check;
        race.reference = trial(reference);
      }
    }
    if (race.contenders.empty()) return;
    choice_ = selection_.tuner().run(race);
    install(*std::ranges::find(engines, choice_.winner, &Engine::name), options_, launch_);
  }

  void take_first(const std::vector<Engine>& engines) {
    for (const Engine& engine : engines) {
      choice_.candidates.push_back({.name = engine.name,
                                    .tensor_cores = engine.tensor_cores,
                                    .deterministic = engine.deterministic});
      if (launch_.kernel) continue;
      try {
        install(engine, options_, launch_);
        choice_.candidates.back().workspace_bytes = launch_.kernel->workspace_bytes();
      } catch (const Error& error) {
        choice_.candidates.back().rejected = error.what();
      }
    }
    if (!launch_.kernel) fail_device("{}: {}", origin_.label(), choice_.candidates[0].rejected);
  }

  const Call& call_;
  Launch& launch_;
  const Origin& origin_;
  Selection& selection_;
  const CompileOptions& options_;
  Choice& choice_;
};

}  // namespace

Program choose_engines(Plan plan, Selection& selection, PlanFor purpose) {
  // A trial is short, and would displace what has been compiled for the trials after it.
  if (purpose == PlanFor::Run) selection.backend().anticipate(plan.calls);
  Program program = std::move(plan.program);
  std::vector<Launch> launches = std::exchange(program.launches, {});
  for (size_t i = 0; i < launches.size(); ++i) {
    EngineChoice(plan.calls[i], launches[i], selection).make(purpose);
    program.add(std::move(launches[i]));
  }
  plan_memory(program, selection.concurrency());
  return program;
}

}  // namespace netlap
