#include "models/train/train_options.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/base/text.h"

namespace netlap {
namespace {

using Name = std::string_view;

constexpr Name kOutputPrefix = "output:";
constexpr auto kLosses =
    std::to_array<Name>({"cross-entropy", "mse", "l1", "bce", "ctc", "output:NAME"});
constexpr auto kOptimizers = std::to_array<Name>({"sgd", "adam", "adamw"});
constexpr auto kSchedules = std::to_array<Name>({"constant", "cosine", "step"});

template <class Kind>
Kind parse_kind(Name what, const auto& names, Name name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("unknown {} \"{}\": expected {}", what, name, join(names, ", "));
  return static_cast<Kind>(found - names.begin());
}

void expect_within(Name what, double value, double least, double limit = HUGE_VAL) {
  if (value >= least && value < limit) return;
  if (std::isinf(limit)) fail("{} must be at least {}, but is {}", what, least, value);
  fail("{} must be at least {} and below {}, but is {}", what, least, limit, value);
}

void check(const Optimizer& optimizer) {
  expect_within("the learning rate", optimizer.learning_rate, 0);
  expect_within("the weight decay", optimizer.weight_decay.value_or(0), 0);
  expect_within("the momentum", optimizer.momentum, 0);
  expect_within("beta1", optimizer.beta1, 0, 1);
  expect_within("beta2", optimizer.beta2, 0, 1);
  expect_within("epsilon", optimizer.epsilon, 1e-37);
  if (optimizer.momentum > 0 && optimizer.kind != Optimizer::Kind::Sgd) {
    fail("momentum is for sgd; {} has beta1 instead", name_of(optimizer.kind));
  }
  if (optimizer.nesterov && optimizer.momentum == 0) fail("Nesterov's method needs a momentum");
}

void check(const Schedule& schedule) {
  expect_within("the number of warm-up steps", static_cast<double>(schedule.warmup_steps), 0);
  expect_within("gamma", schedule.gamma, 1e-37);
  if (schedule.kind == Schedule::Kind::Cosine && schedule.total_steps <= schedule.warmup_steps) {
    fail("the cosine schedule needs more steps in all ({}) than of warm-up ({})",
         schedule.total_steps, schedule.warmup_steps);
  }
  if (schedule.kind == Schedule::Kind::Step) {
    expect_within("the step schedule's step size", static_cast<double>(schedule.step_size), 1);
  }
}

}  // namespace

Loss parse_loss(std::string_view name) {
  if (name.starts_with(kOutputPrefix)) {
    return {Loss::Kind::Output, std::string(name.substr(kOutputPrefix.size()))};
  }
  return {parse_kind<Loss::Kind>("loss", kLosses, name)};
}

Optimizer::Kind parse_optimizer(std::string_view name) {
  return parse_kind<Optimizer::Kind>("optimizer", kOptimizers, name);
}

Schedule::Kind parse_schedule(std::string_view name) {
  return parse_kind<Schedule::Kind>("schedule", kSchedules, name);
}

std::string name_of(const Loss& loss) {
  if (loss.kind == Loss::Kind::Output) return std::string(kOutputPrefix) + loss.output;
  return std::string(kLosses[static_cast<size_t>(loss.kind)]);
}

std::string_view name_of(Optimizer::Kind kind) { return kOptimizers[static_cast<size_t>(kind)]; }

std::string_view name_of(Schedule::Kind kind) { return kSchedules[static_cast<size_t>(kind)]; }

void check(const TrainOptions& options) {
  check(options.optimizer);
  check(options.schedule);
  expect_within("label smoothing", options.loss.label_smoothing, 0, 1);
  if (options.loss.label_smoothing > 0 && options.loss.kind != Loss::Kind::CrossEntropy) {
    fail("label smoothing is for cross-entropy, not for {}", name_of(options.loss));
  }
  expect_within("the gradient norm's limit", options.clip_norm, 0);
  expect_within("the number of batches an update", static_cast<double>(options.accumulate), 1);
  expect_within("the loss scale", options.loss_scale, 1e-37, 1e37);
}

}  // namespace netlap
