#include "graph/tune/choose_engines.h"

#include <algorithm>

#include "graph/tune/trial.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/trial_inputs.h"
#include "runtime/base/text.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {
namespace {

bool left_some_out(const Choice& choice) {
  return std::ranges::any_of(choice.candidates, [](const Measurement& candidate) {
    return candidate.seconds == 0 && candidate.rejected.empty();
  });
}

/// The type whose rounding errors two right results may differ by.
DType rounded_type(const Call& call) {
  const auto* fused = call.op.as<Fused>();
  if (!fused) return call.multiplied_type();
  DType narrowest = DType::F32;
  for (const Step& step : fused->steps) {
    if (is_float(step.dtype) && size_of(step.dtype) < size_of(narrowest)) narrowest = step.dtype;
  }
  return narrowest;
}

/// A race ends early once its leader is within this many times the roofline.
constexpr double kGoodEnough = 5;

/// The engines of one launch.
class Engines final : public Alternatives {
 public:
  Engines(const Call& call, Launch& launch, Selection& selection)
      : call_(call), launch_(launch), selection_(selection), options_(selection.options()) {}

  bool adopt(const std::string& name) override {
    const auto listed = std::ranges::find(listed_, name, &Engine::name);
    const std::optional<Engine> engine =
        listed != listed_.end() ? *listed : selection_.backend().find_engine(call_, name);
    if (!engine) return false;
    if (const std::string_view why = selection_.objection_to(*engine); !why.empty()) {
      fail("{}", why);
    }
    install(*engine, options_, launch_);
    return true;
  }

  bool accepts(const Choice& cached) const override {
    return !options_.tune_all || !left_some_out(cached);
  }

  std::optional<Race> race() override {
    const TrialInputs inputs = TrialInputs::of(call_);
    Race race{
        .label = fmt::format("{} {}", call_.op.name(), launch_.info.origin.layer()),
        .is_ranked = true,
        .tolerance = inputs.tolerance_factor * tolerance_for(rounded_type(call_), call_.allow_tf32),
        .input_ranges = inputs.ranges};
    if (!options_.tune_all) {
      race.flops = call_.flops();
      race.good_seconds = kGoodEnough * selection_.backend().target().least_seconds(
                                            race.flops, call_.math(), call_.bytes());
    }
    const auto trial = [this](const Engine& engine) {
      return [this, engine] { return trial_of(call_, engine, options_); };
    };
    for (const Engine& engine : all()) {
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
    if (race.contenders.empty()) return std::nullopt;
    return race;
  }

  Choice adopt_default() override {
    Choice choice;
    for (const Engine& engine : all()) {
      Measurement& entry =
          choice.candidates.emplace_back(Measurement{.name = engine.name,
                                                     .tensor_cores = engine.tensor_cores,
                                                     .deterministic = engine.deterministic});
      if (!choice.winner.empty()) continue;
      try {
        install(engine, options_, launch_);
        entry.workspace_bytes = launch_.kernel->workspace_bytes();
        choice.winner = engine.name;
      } catch (const Error& error) {
        entry.rejected = error.what();
      }
    }
    if (choice.winner.empty()) {
      fail_device("{}: {}", launch_.info.origin.label(), choice.candidates[0].rejected);
    }
    return choice;
  }

 private:
  /// Listing them asks the libraries' heuristics, which a cached or saved choice can skip.
  const std::vector<Engine>& all() {
    if (listed_.empty()) listed_ = selection_.engines(call_);
    if (listed_.empty()) {
      fail("{}: nothing can run {}", launch_.info.origin.label(), to_string(call_));
    }
    return listed_;
  }

  const Call& call_;
  Launch& launch_;
  Selection& selection_;
  const CompileOptions& options_;
  std::vector<Engine> listed_;
};

Call with_tuning(Call call, bool tuned) {
  Fused fused = *call.op.as<Fused>();
  fused.tuned = tuned;
  call.op = fused;
  return call;
}

/// Marks the generated kernels whose geometries are worth a race. A small one is mostly latency,
/// and a huge one keeps the memory busy, in any geometry. The update's sums must have the same
/// order on all ranks, which tune separately.
void tune_generated_kernels(Plan& plan) {
  constexpr int64_t kFewestBytes = 2 << 20;
  constexpr int64_t kMostBytes = 1 << 30;
  for (size_t i = 0; i < plan.calls.size(); ++i) {
    Call& call = plan.calls[i];
    if (call.op.as<Fused>() && call.bytes() > kFewestBytes && call.bytes() <= kMostBytes &&
        plan.program.launches[i].info.origin.phase() != Phase::Update) {
      call = with_tuning(call, true);
    }
  }
}

std::string key_of(const Call& call, const Selection& selection) {
  return call.op.traits().tuned ? selection.key_for(to_string(call)) : "";
}

/// A tuned op that is not going to be timed takes a cached kernel, or its first engine. That is a
/// library's, unless the kernel is generated.
std::vector<Call> worth_compiling(const Plan& plan, Selection& selection) {
  std::vector<Call> calls;
  for (size_t i = 0; i < plan.calls.size(); ++i) {
    const Call& call = plan.calls[i];
    if (plan.program.launches[i].kernel) continue;
    if (!call.op.traits().tuned || !selection.options().choices.empty() ||
        selection.will_race(key_of(call, selection))) {
      calls.push_back(call);
    } else if (call.op.as<Fused>()) {
      calls.push_back(with_tuning(call, false));
    }
  }
  return calls;
}

}  // namespace

Program choose_engines(Plan plan, Selection& selection, PlanFor purpose) {
  // A trial is short, and would displace what has been compiled for the trials after it.
  if (purpose == PlanFor::Run) {
    if (selection.backend().target().is_gpu) tune_generated_kernels(plan);
    selection.backend().anticipate(worth_compiling(plan, selection));
  }
  Program program = std::move(plan.program);
  std::vector<Launch> launches = std::exchange(program.launches, {});
  for (size_t i = 0; i < launches.size(); ++i) {
    const Call& call = plan.calls[i];
    LaunchInfo& info = launches[i].info;
    if (!launches[i].kernel) {  // a chained launch has one already
      Engines engines(call, launches[i], selection);
      info.engine_choice = selection.choose(key_of(call, selection), info.origin, engines, purpose);
    }
    program.add(std::move(launches[i]));
  }
  plan_memory(program, selection.concurrency());
  return program;
}

}  // namespace netlap
