#include "graph/tune/choose_engines.h"

#include <algorithm>

#include "ops/recurrent.h"
#include "runtime/plan_memory.h"
#include "runtime/text.h"

namespace netlap {
namespace {

void install(const Engine& engine, int64_t workspace_limit, Launch& launch) {
  std::shared_ptr<Kernel> kernel = engine.instantiate();
  if (kernel->workspace_bytes() > workspace_limit && !engine.plain) {
    fail("its workspace of {} is over the limit of {}", format_bytes(kernel->workspace_bytes()),
         format_bytes(workspace_limit));
  }
  launch.kernel = std::move(kernel);
  launch.info.engine = engine.name;
  launch.info.tensor_cores = engine.tensor_cores;
  launch.info.deterministic = engine.deterministic;
  launch.info.on_host = engine.on_host;
  if (engine.on_host) launch.info.note = "runs on the CPU, with transfers: it has no GPU kernel";
}

/// The call alone, with a buffer for each operand.
Program trial_of(const Call& call, const Engine& engine, int64_t workspace_limit) {
  Program program;
  const auto add_port = [&](View view, Buffer::Kind kind) {
    const int64_t size = size_of(view.dtype);
    view.offset -= view.first() - view.first() % (kBufferAlignment / size);
    program.buffers.push_back({.kind = kind, .bytes = view.end() * size});
    const Operand operand{static_cast<int>(program.buffers.size()) - 1, view};
    (kind == Buffer::Kind::Input ? program.inputs : program.outputs).push_back({"", operand});
    return operand;
  };
  Launch launch;
  for (const View& view : call.inputs) launch.inputs.push_back(add_port(view, Buffer::Kind::Input));
  for (const View& view : call.outputs) {
    launch.outputs.push_back(add_port(view, Buffer::Kind::Output));
  }
  install(engine, workspace_limit, launch);
  program.add(std::move(launch));
  plan_memory(program, Concurrency::Serial);
  return program;
}

class EngineChoice {
 public:
  EngineChoice(const Call& call, Launch& launch, Selection& selection)
      : call_(call),
        launch_(launch),
        origin_(launch.info.origin),
        selection_(selection),
        limit_(selection.options().workspace_limit),
        choice_(launch.info.engine_choice) {}

  void make(Purpose purpose) {
    // Only products have rivals worth a key, a lookup on disk and a line in the saved choices.
    // A recurrence is chaotic on random weights, so no right engine would pass the check.
    const bool is_contested =
        call_.op.numerics() == Numerics::Multiplies && !call_.op.as<Recurrent>();
    if (is_contested) choice_.key = selection_.key_for(to_string(call_));
    if (is_contested && selection_.measures()) {
      choice_ = selection_.tuner().recall(choice_.key).value_or(choice_);
    }
    const bool is_asked_for =
        purpose == Purpose::Run && (take_pinned() || (is_contested && take_saved()));
    if (!is_asked_for && !take_recalled()) {
      const std::vector<Engine> engines = usable_engines();
      if (is_contested && selection_.measures() && selection_.tuner().has_budget()) race(engines);
      if (!launch_.kernel) take_first(engines);
    }
    choice_.winner = launch_.info.engine;
  }

 private:
  bool take(const std::string& name) {
    const std::optional<Engine> engine = selection_.backend().find_engine(call_, name);
    if (engine) install(*engine, limit_, launch_);
    return engine.has_value();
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

  std::vector<Engine> usable_engines() const {
    std::vector<Engine> engines = selection_.backend().engines(call_);
    std::erase_if(engines, [&](const Engine& engine) { return !selection_.allows(engine); });
    if (engines.empty()) fail("{}: nothing can run {}", origin_.label(), to_string(call_));
    return engines;
  }

  void race(const std::vector<Engine>& engines) {
    Race race{.key = choice_.key,
              .label = fmt::format("{} {}", call_.op.name(), origin_.layer()),
              .tolerance = tolerance_for(call_.outputs[0].dtype, call_.allow_tf32)};
    const auto trial = [this](const Engine& engine) {
      return [this, engine] { return trial_of(call_, engine, limit_); };
    };
    for (const Engine& engine : engines) {
      if (!engine.plain) {
        race.contenders.push_back({engine.name, trial(engine), engine.slow_to_build});
      } else if (!race.last_resort) {
        race.last_resort = {engine.name, trial(engine)};
        Engine reference = engine;
        if (engine.instantiate_spot_check) reference.instantiate = engine.instantiate_spot_check;
        race.reference = trial(reference);
      }
    }
    if (race.contenders.empty()) return;
    choice_ = selection_.tuner().run(race);
    install(*std::ranges::find(engines, choice_.winner, &Engine::name), limit_, launch_);
  }

  void take_first(const std::vector<Engine>& engines) {
    for (const Engine& engine : engines) {
      choice_.candidates.push_back({.name = engine.name,
                                    .tensor_cores = engine.tensor_cores,
                                    .deterministic = engine.deterministic});
      if (launch_.kernel) continue;
      try {
        install(engine, limit_, launch_);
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
  int64_t limit_;
  Choice& choice_;
};

}  // namespace

Program choose_engines(Plan plan, Selection& selection, Purpose purpose) {
  selection.backend().anticipate(plan.calls);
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
