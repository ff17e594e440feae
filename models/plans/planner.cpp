#include "models/plans/planner.h"

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"

namespace netlap {
namespace {

constexpr size_t kMaxExactPlans = 16;
/// A decoder needs a series for its prompts and one for its tokens.
constexpr size_t kMaxPaddedPlans = 32;
/// Only a run shows whether a guarded plan suits the inputs, so few cached plans are tried.
constexpr int kMaxTries = 4;
/// An arena up to this size is cheaper to keep than its plans are to compile again.
constexpr int64_t kSmallArenaBytes = 1 << 20;
/// Capacities grow geometrically, so all the outgrown arenas are a few times the last one. They are
/// kept up to this share of the device's memory each.
constexpr int64_t kPaddedArenaShare = 64;
/// Each refusal makes some axes exact and costs another import.
constexpr size_t kMostRefusals = 6;

}  // namespace

Planner::Planner(const Network& network, Compiler& compiler, ModelMemory& memory)
    : network_(network),
      compiler_(compiler),
      memory_(memory),
      history_(network),
      capacities_(compiler.backend().target(), compiler.options().precision),
      exact_(kMaxExactPlans, kSmallArenaBytes),
      padded_(kMaxPaddedPlans, memory.copier.device().info().memory_bytes / kPaddedArenaShare) {}

Ran Planner::run(const Request& request, Lengths lengths) {
  if (lengths == Lengths::Exact) return run_exact(request);
  history_.record(request);
  if (Ran ran = run_cached(exact_, request); ran.plan) return ran;
  Ran ran;
  std::vector<onnx::Refusal> refusals;
  if (!history_.recurs()) {
    ran = run_cached(padded_, request);
    if (ran.plan) return ran;
    ran = add_padded(request, history_.free_axes(request, lengths == Lengths::Varying), refusals);
  }
  if (!ran.plan) ran = add_exact(request);
  // Only now is it clear that the inputs were not to blame.
  for (const onnx::Refusal& refusal : refusals) history_.refuse(refusal);
  // The plan was traced on these inputs, so its guard is not checked: only rounding could fail it.
  ran.plan->run(request, ran.symbols, memory_);
  return ran;
}

Ran Planner::run_exact(const Request& request) {
  if (Ran ran = run_cached(exact_, request); ran.plan) return ran;
  Ran ran = add_exact(request);
  ran.plan->run(request, ran.symbols, memory_);
  return ran;
}

Ran Planner::rerun(const Request& request) { return run_cached(exact_, request, false); }

Ran Planner::run_cached(Plans& plans, const Request& request, bool reads_inputs) {
  Ran ran;
  int tries = 0;
  ran.plan = plans.find([&](const InferencePlan& plan) {
    if (!reads_inputs && plan.assumes_values()) return false;
    std::optional<Shape> symbols = plan.match(request, memory_);
    if (!symbols) return false;
    ran.symbols = std::move(*symbols);
    const bool is_close = capacities_.seconds(plan.extents(), ran.symbols) >= plan.least_seconds ||
                          Capacities::is_tightest(plan.extents(), ran.symbols);
    return is_close && ++tries <= kMaxTries && plan.try_run(request, ran.symbols, memory_);
  });
  return ran;
}

NamedTensors Planner::inputs_to_trace(const Request& request, const onnx::InputAxes& axes) {
  NamedTensors inputs = request.inputs;
  for (auto& [name, value] : inputs) {
    const auto next = axes.lower_bound({name, 0});
    if (next == axes.end() || next->first != name) value = memory_.on_host(request, name);
  }
  return inputs;
}

Ran Planner::add_padded(const Request& request, onnx::InputAxes axes,
                        std::vector<onnx::Refusal>& refusals) {
  if (axes.empty()) return {};
  const ConstantMemo::Use use(&memo_);
  try {
    while (!axes.empty()) {
      const Stopwatch watch;
      const NamedTensors inputs = inputs_to_trace(request, axes);
      auto traced = capacities_.trace(network_, {inputs, axes, {}, request.random_state});
      seconds_ += watch.seconds();
      if (auto* found = std::get_if<onnx::PaddedTrace>(&traced)) {
        return add(padded_, std::move(*found), request);
      }
      refusals.push_back(std::get<onnx::Refusal>(traced));
      if (refusals.size() == kMostRefusals) refusals.back().axes = axes;
      for (const onnx::InputAxis& axis : refusals.back().axes) axes.erase(axis);
    }
  } catch (const InputError& error) {
    refusals.push_back({axes, error.what()});
  } catch (const OutOfMemory&) {
    return {};  // the exact shapes may still fit
  }
  return {};
}

Ran Planner::add_exact(const Request& request) {
  // A model that needs just one plan keeps no converted weights on the host.
  const ConstantMemo::Use use(plans_made_ > 0 ? &memo_ : nullptr);
  const Stopwatch watch;
  const NamedTensors inputs = inputs_to_trace(request, {});
  auto traced = onnx::trace_padded(network_, {inputs, {}, {}, request.random_state});
  seconds_ += watch.seconds();
  return add(exact_, std::get<onnx::PaddedTrace>(std::move(traced)), request);
}

Ran Planner::add(Plans& plans, onnx::PaddedTrace traced, const Request& request) {
  const Stopwatch watch;
  const Shape symbols = traced.symbols;
  Program program;
  InferencePlan plan(std::move(traced), network_, request.interface, compiler_, memory_.held,
                     program);
  plan.least_seconds = capacities_.least_seconds(plan.extents(), symbols);
  const InferencePlan& added = plans.add(std::move(plan), std::move(program), memory_.residents);
  seconds_ += watch.seconds();
  ++plans_made_;
  return {&added, symbols};
}

}  // namespace netlap
