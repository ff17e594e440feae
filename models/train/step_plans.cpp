#include "models/train/step_plans.h"

#include <algorithm>
#include <sstream>

#include "runtime/base/text.h"
#include "runtime/execute/launch_choices.h"
#include "runtime/execute/memory_blame.h"

namespace netlap {
namespace {

/// Added to the timeout of ranks that wait while another compiles.
constexpr double kCompileSeconds = 120;

/// Each key and its winner, with a null character after each.
std::string choices_of(const Program& program) {
  std::string text;
  for (const Launch& launch : program.launches) {
    for (const Choice& choice : choices_behind(launch.info))
      text += choice.key + '\0' + choice.winner + '\0';
  }
  return text;
}

int64_t sample_count(const BatchTypes& batch) {
  for (const auto& [name, type] : batch) {
    if (type.rank() > 0) return type.shape[0];
  }
  return 1;
}

}  // namespace

const TrainingPlan* StepPlans::cached(const BatchTypes& batch, Purpose purpose) {
  return plans_.find(
      [&](const TrainingPlan& plan) { return plan.purpose == purpose && plan.batch == batch; });
}

TrainingPlan StepPlans::find(const BatchTypes& batch, Purpose purpose) {
  const TrainingPlan* found = cached(batch, purpose);
  return found != nullptr ? *found : compile(batch, purpose);
}

TrainingPlan StepPlans::find_together(ProcessGroup& ranks, const BatchTypes& batch, Purpose purpose,
                                      const Check& check) {
  std::optional<TrainingPlan> plan;
  const auto take = [&] { check(plan.emplace(find(batch, purpose))); };
  if (ranks.size() > 1 && batch.empty() && purpose == Purpose::Evaluation) {
    plan = {batch, purpose};
  } else if (ranks.size() == 1 || cached(batch, purpose) != nullptr) {
    take();
  }
  if (ranks.sum({plan ? 0.0 : 1.0})[0] == 0) return plan.value();
  const bool tunes = ranks.leads() && !plan;
  if (tunes) take();
  ranks.meet(kCompileSeconds + compiler_.options().tune_budget_seconds);
  follow(ranks, tunes ? choices_of(plan.value().executable->program()) : "");
  if (!plan) take();
  ranks.meet(kCompileSeconds);
  return plan.value();
}

void StepPlans::follow(ProcessGroup& ranks, const std::string& choices) {
  std::istringstream fields(ranks.broadcast(choices));
  if (ranks.leads()) return;
  if (!followed_) followed_.emplace();
  for (std::string key, winner;
       std::getline(fields, key, '\0') && std::getline(fields, winner, '\0');) {
    (*followed_)[key] = winner;
  }
}

Program StepPlans::compile(const Graph& graph) {
  if (!followed_) return compiler_.compile(graph);
  CompileOptions options = compiler_.options();
  options.tune = false;
  options.pins.clear();
  options.choices = *followed_;
  const std::shared_ptr<Backend> backend(std::shared_ptr<Backend>(), &compiler_.backend());
  try {
    return Compiler(backend, options).compile(graph);
  } catch (const InputError&) {
    // They do not fit this rank's share of a short batch, or its card.
    options.choices.clear();
    return Compiler(backend, options).compile(graph);
  }
}

TrainingPlan StepPlans::compile(const BatchTypes& batch, Purpose purpose) {
  if (purpose == Purpose::Evaluation && !variables_.is_uploaded()) {
    variables_.upload(writer_.write(batch, Purpose::Training).graph);
  }
  const StepGraph step = writer_.write(batch, purpose);
  const int64_t free = compiler_.backend().device().free_bytes() + arena().bytes;
  expect_fit(compiler_.outline(step.graph), free, batch, purpose);
  Program program = compile(step.graph);
  expect_fit(program, free, batch, purpose);
  variables_.upload(step.graph);
  return plans_.add({batch, purpose, step.classes}, std::move(program), variables_.residents());
}

int64_t StepPlans::bytes_needed(const Program& program) const {
  return variables_.is_uploaded() ? program.arena_bytes : program.peak_bytes();
}

void StepPlans::expect_fit(const Program& program, int64_t free, const BatchTypes& batch,
                           Purpose purpose) {
  const int64_t needed = bytes_needed(program);
  if (needed <= free) return;
  const DeviceInfo& device = compiler_.backend().device().info();
  // An outline has no workspaces, so leave room for them in the batch size that is suggested.
  const int64_t reserve = std::min(compiler_.options().workspace_limit, free / 10);
  const int64_t largest = largest_batch(batch, purpose, free - reserve);
  fail_device<OutOfMemory>(
      "a step at batch {} needs {} ({} bytes), but {} has {} ({} bytes) free; {}{}",
      sample_count(batch), format_bytes(needed), needed, device.name, format_bytes(free), free,
      largest > 0 ? fmt::format("the largest batch that fits is {}", largest)
                  : "no smaller batch of this model fits",
      blame_for_memory(program));
}

int64_t StepPlans::largest_batch(BatchTypes batch, Purpose purpose, int64_t bytes) {
  int64_t fitting = 0;
  for (int64_t too_large = sample_count(batch); too_large - fitting > 1;) {
    const int64_t middle = fitting + (too_large - fitting) / 2;
    const int64_t before = sample_count(batch);
    for (auto& [name, type] : batch) {
      if (type.rank() > 0 && type.shape[0] == before) type.shape[0] = middle;
    }
    try {
      const Program outline = compiler_.outline(writer_.write(batch, purpose).graph);
      (bytes_needed(outline) <= bytes ? fitting : too_large) = middle;
    } catch (const InputError&) {
      break;  // The model takes no other batch size.
    }
  }
  return fitting;
}

}  // namespace netlap
