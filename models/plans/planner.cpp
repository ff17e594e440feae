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

/// The device may round otherwise than the CPU, and measure other sizes than a plan was traced for.
constexpr int kMostTraces = 4;

}  // namespace

Planner::Planner(const Network& network, Compiler& compiler, ModelMemory& memory)
    : network_(network),
      compiler_(compiler),
      memory_(memory),
      history_(network),
      capacities_(compiler.backend().target(), compiler.options().precision),
      exact_(kMaxExactPlans, kSmallArenaBytes),
      padded_(kMaxPaddedPlans, memory.copier.device().info().memory_bytes / kPaddedArenaShare),
      probes_(padded_) {}

Ran Planner::run(const Request& request, Lengths lengths) {
  if (lengths == Lengths::Exact) return run_exact(request);
  history_.record(request);
  Attempt attempt{request};
  Ran ran = has_measured_ ? Ran() : run_cached(exact_, attempt);
  if (!ran.plan && (has_measured_ || attempt.guard_failed || !history_.recurs())) {
    ran = run_padded(attempt, lengths);
    if (ran.plan && !ran.plan->assumes_values()) history_.note_padded(request);
  }
  if (!ran.plan && has_measured_) ran = run_cached(exact_, attempt);
  if (!ran.plan) ran = run_new_exact(attempt);
  // Only now is it clear that the inputs were not to blame.
  for (const onnx::Refusal& refusal : attempt.refusals) {
    history_.refuse(refusal);
    may_measure_ &= !refusal.of_measuring;
  }
  return ran;
}

Ran Planner::run_exact(const Request& request) {
  Attempt attempt{request};
  Ran ran = run_cached(exact_, attempt);
  return ran.plan ? ran : run_new_exact(attempt);
}

Ran Planner::rerun(const Request& request) {
  Attempt attempt{request};
  const Ran ran = run_cached(exact_, attempt, false);
  return ran.plan || !history_.take_padded(request) ? ran : run_new_exact(attempt);
}

Ran Planner::run_padded(Attempt& attempt, Lengths lengths) {
  attempt.has_probed = run_cached(probes_, attempt).plan != nullptr;
  Ran ran = run_cached(padded_, attempt);
  if (ran.plan) return ran;
  const onnx::InputAxes axes = history_.free_axes(attempt.request, lengths != Lengths::Auto);
  capacities_.set_generous(lengths == Lengths::Once);
  if (axes.empty() && !(may_measure_ && (has_measured_ || attempt.guard_failed))) return {};
  const ConstantMemo::Use use(&memo_);
  try {
    for (int traces = 0; traces < kMostTraces && !ran.plan; ++traces) {
      std::optional<onnx::PaddedTrace> traced = trace_padded(attempt, axes);
      if (!traced) break;
      has_measured_ |= !traced->extents.measured.empty();
      if (traced->extents.may_overflow() && !attempt.has_probed) {
        attempt.has_probed = run_new(probes_, *traced, PlanKind::Probe, attempt).plan != nullptr;
        if (!traced->extents.match(attempt.request.inputs, attempt.known)) continue;
      }
      ran = run_new(padded_, std::move(*traced), PlanKind::Whole, attempt);
    }
  } catch (const InputError& error) {
    // After a refusal to measure, the error is only its consequence.
    const bool follows = !attempt.refusals.empty() && attempt.refusals.back().of_measuring;
    attempt.refusals.push_back(
        {axes, follows ? attempt.refusals.back().reason : error.what(), true});
  } catch (const OutOfMemory&) {
    return {};  // the exact shapes may still fit
  }
  return ran;
}

Ran Planner::run_cached(Plans& plans, Attempt& attempt, bool reads_inputs) {
  Ran ran;
  int tries = 0;
  ran.plan = plans.find([&](const InferencePlan& plan) {
    if (!reads_inputs && plan.assumes_values()) return false;
    if (&plans == &padded_ && plan.extents().may_overflow() && !attempt.has_probed) return false;
    std::optional<Shape> symbols = plan.match(attempt.request, attempt.known, memory_);
    if (!symbols) return false;
    ran.symbols = std::move(*symbols);
    const bool is_close = capacities_.seconds(plan.extents(), ran.symbols) >= plan.least_seconds ||
                          Capacities::is_tightest(plan.extents(), ran.symbols);
    if (!is_close || ++tries > kMaxTries) return false;
    const bool holds = plan.run(attempt.request, ran.symbols, attempt.known, memory_, false);
    attempt.guard_failed |= !holds;
    return holds;
  });
  return ran;
}

NamedTensors Planner::on_host(const Request& request) {
  NamedTensors inputs = request.inputs;
  for (auto& [name, value] : inputs) value = memory_.on_host(request, name);
  return inputs;
}

std::optional<onnx::PaddedTrace> Planner::trace_padded(Attempt& attempt, onnx::InputAxes axes) {
  const Stopwatch watch;
  const NamedTensors inputs = on_host(attempt.request);
  std::optional<onnx::PaddedTrace> found;
  for (bool measures = may_measure_; !found && (measures || !axes.empty());) {
    auto traced = capacities_.trace(
        network_, {inputs, axes, {}, attempt.request.random_state, {}, attempt.known}, measures);
    auto* padded = std::get_if<onnx::PaddedTrace>(&traced);
    if (padded && !padded->symbols.empty()) {
      found = std::move(*padded);
      continue;
    }
    // With no symbols at all, what depends on data is of a kind that is not measured.
    onnx::Refusal& refusal = attempt.refusals.emplace_back(
        padded ? onnx::Refusal{.of_measuring = true} : std::get<onnx::Refusal>(traced));
    if (attempt.refusals.size() >= kMostRefusals) refusal = {axes, refusal.reason, true};
    for (const onnx::InputAxis& axis : refusal.axes) axes.erase(axis);
    measures &= !refusal.of_measuring;
  }
  seconds_ += watch.seconds();
  return found;
}

Ran Planner::run_new_exact(Attempt& attempt) {
  // A model that needs just one plan keeps no converted weights on the host.
  const ConstantMemo::Use use(plans_made_ > 0 ? &memo_ : nullptr);
  const Stopwatch watch;
  const NamedTensors inputs = on_host(attempt.request);
  auto traced = onnx::trace_padded(network_, {inputs, {}, {}, attempt.request.random_state});
  seconds_ += watch.seconds();
  return run_new(exact_, std::get<onnx::PaddedTrace>(std::move(traced)), PlanKind::Whole, attempt);
}

Ran Planner::run_new(Plans& plans, onnx::PaddedTrace traced, PlanKind kind, Attempt& attempt) {
  const Stopwatch watch;
  Shape symbols = traced.symbols;
  Program program;
  InferencePlan plan(std::move(traced), kind, network_, attempt.request.interface, compiler_,
                     memory_.held, program);
  if (kind == PlanKind::Whole)
    plan.least_seconds = capacities_.least_seconds(plan.extents(), symbols);
  const InferencePlan& added = plans.add(std::move(plan), std::move(program), memory_.residents);
  seconds_ += watch.seconds();
  ++plans_made_;
  if (!added.run(attempt.request, symbols, attempt.known, memory_, true)) return {};
  return {&added, symbols};
}

}  // namespace netlap
