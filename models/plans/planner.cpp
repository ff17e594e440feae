#include "models/plans/planner.h"

#include <ranges>

#include "models/onnx/document.h"
#include "models/plans/segments.h"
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
constexpr int kMostTraces = 6;
/// Each wrong guess at those sizes costs a plan and a run, and computing them a few runs' time.
constexpr int kMostGuesses = 3;

/// The capacity that a plan has for the inputs' free axis of this size. 0 if it has none.
int64_t capacity_in(const onnx::Extents& extents, const NamedTensors& inputs, int64_t size) {
  for (const onnx::Extents::Input& input : extents.inputs) {
    for (size_t i = 0; i < input.axes.size(); ++i) {
      const bool is_it = input.axes[i].symbol >= 0 && inputs.at(input.name).shape()[i] == size;
      if (is_it) return input.axes[i].size;
    }
  }
  return 0;
}

/// Whether an input has a dynamic axis other than its batch, so that more plans are likely.
bool has_free_length(const Network& network) {
  return std::ranges::any_of(network.inputs(), [](const Signature& input) {
    return input.shape && std::ranges::any_of(*input.shape | std::views::drop(1),
                                              [](const Dimension& axis) { return !axis.size; });
  });
}

/// A detector's sizes differ from image to image, so no plan for exact ones would be used twice.
bool is_detector(const Network& network) {
  bool is_so = false;
  onnx::for_each_operation(network.document().body, [&](const onnx::Operation& operation) {
    is_so |= operation.source.op == "NonMaxSuppression";
  });
  return is_so;
}

}  // namespace

Planner::Planner(const Network& network, Compiler& compiler, ModelMemory& memory)
    : network_(network),
      compiler_(compiler),
      memory_(memory),
      history_(network),
      capacities_(compiler.backend().target(), compiler.options().precision),
      exact_(kMaxExactPlans, kSmallArenaBytes),
      padded_(kMaxPaddedPlans, memory.copier.device().info().memory_bytes / kPaddedArenaShare),
      fronts_(padded_),
      has_measured_(is_detector(network)) {}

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
  if (!attempt.known.empty()) last_measured_ = attempt.known;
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
  const Ran ran = run_cached(exact_, attempt, std::not_fn(&InferencePlan::assumes_values));
  return ran.plan || !history_.take_padded(request) ? ran : run_new_exact(attempt);
}

Ran Planner::run_padded(Attempt& attempt, Lengths lengths) {
  attempt.front = run_closest(fronts_, attempt, [](const InferencePlan&) { return true; }).plan;
  Ran ran = run_cached_padded(attempt);
  if (ran.plan) return ran;
  const onnx::InputAxes axes = history_.free_axes(attempt.request, lengths != Lengths::Auto);
  capacities_.set_generous(lengths == Lengths::Once);
  if (axes.empty() && !(may_measure_ && (has_measured_ || attempt.guard_failed))) return {};
  const ConstantMemo::Use use(&memo_);
  try {
    for (int traces = 0; traces < kMostTraces && !ran.plan; ++traces) {
      attempt.guesses &= traces < kMostGuesses;
      std::optional<onnx::PaddedTrace> traced = trace_padded(attempt, axes);
      if (!traced) break;
      has_measured_ |= !traced->extents.measured.empty();
      ran = run_traced(std::move(*traced), attempt);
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

Ran Planner::run_traced(onnx::PaddedTrace traced, Attempt& attempt) {
  if (!traced.extents.may_overflow()) return run_new(padded_, std::move(traced), {}, attempt);
  Segments segments = split_at_sizes(traced);
  const Segment front{Segment::Kind::Front, segments.key};
  if (attempt.front == nullptr || attempt.front->segment() != front) {
    const auto is_it = [&](const InferencePlan& plan) { return plan.segment() == front; };
    attempt.front = run_cached(fronts_, attempt, is_it).plan;
    if (attempt.front == nullptr) {
      attempt.front = run_new(fronts_, std::move(segments.front), front, attempt).plan;
    }
    if (attempt.front == nullptr) return {};
    if (Ran ran = run_cached_padded(attempt); ran.plan) return ran;
    // The trace may have had a guess at the sizes.
    const std::optional<Shape> sizes = traced.extents.match(attempt.request.inputs, attempt.known);
    if (sizes != traced.symbols) return {};
  }
  return run_new(padded_, std::move(segments.back), {Segment::Kind::Back, segments.key}, attempt);
}

Ran Planner::run_cached_padded(Attempt& attempt) {
  return run_closest(padded_, attempt, [&](const InferencePlan& plan) {
    return plan.segment().kind == Segment::Kind::Whole ||
           (attempt.front != nullptr && attempt.front->segment().key == plan.segment().key);
  });
}

Ran Planner::run_closest(Plans& plans, Attempt& attempt,
                         const std::function<bool(const InferencePlan&)>& wanted) {
  const InferencePlan* closest = nullptr;
  plans.find([&](const InferencePlan& plan) {
    const bool is_closer = closest == nullptr || plan.seconds < closest->seconds;
    if (is_closer && wanted(plan) && plan.may_fit(attempt.request, attempt.known)) closest = &plan;
    return false;
  });
  if (closest != nullptr) {
    Ran ran =
        run_cached(plans, attempt, [&](const InferencePlan& plan) { return &plan == closest; });
    if (ran.plan) return ran;
  }
  return run_cached(plans, attempt,
                    [&](const InferencePlan& plan) { return &plan != closest && wanted(plan); });
}

Ran Planner::run_cached(Plans& plans, Attempt& attempt,
                        const std::function<bool(const InferencePlan&)>& wanted) {
  Ran ran;
  int tries = 0;
  ran.plan = plans.find([&](const InferencePlan& plan) {
    if (wanted && !wanted(plan)) return false;
    std::optional<Shape> symbols = plan.match(attempt.request, attempt.known, memory_);
    if (!symbols) return false;
    ran.symbols = std::move(*symbols);
    const bool is_close = capacities_.seconds(plan.extents(), ran.symbols) >= plan.least_seconds ||
                          capacities_.is_worth_padding(plan.extents(), ran.symbols);
    if (!is_close || ++tries > kMaxTries) return false;
    const bool holds =
        plan.run(attempt.request, ran.symbols, attempt.known, memory_, false, attempt.front);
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

Capacities::Traced Planner::trace(const NamedTensors& inputs, const onnx::InputAxes& axes,
                                  bool measures, Attempt& attempt) {
  onnx::TraceRequest request{inputs, axes, {}, attempt.request.random_state, {}, attempt.known};
  if (const InferencePlan* front = attempt.front) {
    request.capacity = [&, front](int64_t size) {
      return capacity_in(front->extents(), inputs, size);
    };
  }
  if (measures && attempt.guesses) request.guessed = last_measured_;
  for (;; request.guessed.reset()) {
    // A guess may be impossible for these inputs, so only a trace without one can blame the model.
    const bool has_guessed = request.guessed.has_value();
    try {
      Capacities::Traced traced = capacities_.trace(network_, request, measures);
      const auto* refusal = std::get_if<onnx::Refusal>(&traced);
      if (!has_guessed || refusal == nullptr || !refusal->of_measuring) return traced;
    } catch (const InputError& error) {
      if (has_guessed) continue;
      if (axes.empty() || !has_measured_) throw;
      return onnx::Refusal{axes, error.what()};  // measuring may still work with exact inputs
    }
  }
}

std::optional<onnx::PaddedTrace> Planner::trace_padded(Attempt& attempt, onnx::InputAxes axes) {
  const Stopwatch watch;
  const NamedTensors inputs = on_host(attempt.request);
  std::optional<onnx::PaddedTrace> found;
  for (bool measures = may_measure_; !found && (measures || !axes.empty());) {
    auto traced = trace(inputs, axes, measures, attempt);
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
  // A model that is likely to need just one plan keeps no converted weights on the host.
  const ConstantMemo::Use use(plans_made_ > 0 || has_free_length(network_) ? &memo_ : nullptr);
  const Stopwatch watch;
  const NamedTensors inputs = on_host(attempt.request);
  auto traced = onnx::trace_padded(network_, {inputs, {}, {}, attempt.request.random_state});
  seconds_ += watch.seconds();
  return run_new(exact_, std::get<onnx::PaddedTrace>(std::move(traced)), {}, attempt);
}

Ran Planner::run_new(Plans& plans, onnx::PaddedTrace traced, Segment segment, Attempt& attempt) {
  const Stopwatch watch;
  Shape symbols = traced.symbols;
  Program program;
  InferencePlan plan(std::move(traced), std::move(segment), network_, attempt.request.interface,
                     compiler_, memory_.held, program);
  if (plan.segment().kind != Segment::Kind::Front) {
    plan.least_seconds = capacities_.seconds(plan.extents(), symbols);
  }
  plan.seconds = capacities_.padded_seconds(plan.extents(), symbols);
  const InferencePlan& added = plans.add(std::move(plan), std::move(program), memory_.residents);
  seconds_ += watch.seconds();
  ++plans_made_;
  if (!added.run(attempt.request, symbols, attempt.known, memory_, true, attempt.front)) return {};
  return {&added, symbols};
}

}  // namespace netlap
