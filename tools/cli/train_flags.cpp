#include "tools/cli/train_flags.h"

#include "runtime/base/text.h"

namespace netlap {
namespace {

Optimizer read_optimizer(const Arguments& arguments) {
  Optimizer optimizer{parse_optimizer(arguments.text("optimizer", "sgd"))};
  optimizer.learning_rate = arguments.number("lr", optimizer.learning_rate);
  if (arguments.has("weight-decay")) optimizer.weight_decay = arguments.number("weight-decay", 0);
  optimizer.momentum = arguments.number("momentum", optimizer.momentum);
  optimizer.nesterov = arguments.has("nesterov");
  optimizer.beta1 = arguments.number("beta1", optimizer.beta1);
  optimizer.beta2 = arguments.number("beta2", optimizer.beta2);
  optimizer.epsilon = arguments.number("epsilon", optimizer.epsilon);
  return optimizer;
}

Schedule read_schedule(const Arguments& arguments, int64_t total_steps) {
  Schedule schedule{parse_schedule(arguments.text("schedule", "constant"))};
  schedule.total_steps = total_steps;
  schedule.warmup_steps = arguments.integer("warmup-steps", 0);
  schedule.step_size = arguments.integer("step-size", 0, 1);
  schedule.gamma = arguments.number("gamma", schedule.gamma);
  const bool in_steps = schedule.kind == Schedule::Kind::Step;
  if (in_steps && !arguments.has("step-size")) fail("--schedule step needs --step-size");
  if (!in_steps && (arguments.has("step-size") || arguments.has("gamma"))) {
    fail("--step-size and --gamma are for --schedule step");
  }
  return schedule;
}

}  // namespace

OptionGroup train_step_options() {
  return {"Training step",
          {{"loss", "cross-entropy|mse|l1|bce|ctc|output:NAME",
            "What to minimise (default: cross-entropy)"},
           {"label-smoothing", "X", "Share of each label spread over all classes (default: 0)"},
           {"optimizer", "sgd|adam|adamw", "With PyTorch's formulas and defaults (default: sgd)"},
           {"lr", "X", "Learning rate (default: 0.001)"},
           {"momentum", "X", "For sgd (default: 0)"},
           {"nesterov", "", "Use Nesterov's momentum"},
           {"beta1", "X", "For adam and adamw (default: 0.9)"},
           {"beta2", "X", "For adam and adamw (default: 0.999)"},
           {"epsilon", "X", "For adam and adamw (default: 1e-8)"},
           {"weight-decay", "X", "On all parameters (default: 0.01 for adamw, else 0)"},
           {"schedule", "constant|cosine|step", "How the learning rate falls (default: constant)"},
           {"warmup-steps", "N", "Raise the rate linearly over the first N steps (default: 0)"},
           {"step-size", "N", "Steps between the drops of --schedule step"},
           {"gamma", "X", "Factor of each drop (default: 0.1)"},
           {"clip-norm", "X", "Limit the L2 norm of all gradients together"},
           {"accumulate", "N", "Average the gradients of N batches for each step (default: 1)"},
           {"loss-scale", "X", "First loss scale in FP16, which then adapts (default: 65536)"},
           {"freeze", "REGEX", "Hold the parameters whose names match"},
           {"freeze-bn", "", "Use batch norm's running statistics and keep them"}}};
}

TrainOptions read_train_options(const Arguments& arguments, int64_t total_steps) {
  TrainOptions options{parse_loss(arguments.text("loss", "cross-entropy")),
                       read_optimizer(arguments), read_schedule(arguments, total_steps)};
  options.loss.label_smoothing = arguments.number("label-smoothing", 0);
  options.clip_norm = arguments.number("clip-norm", 0);
  options.accumulate = arguments.integer("accumulate", 1, 1, 1'000'000);
  options.loss_scale = arguments.number("loss-scale", options.loss_scale);
  options.freeze = arguments.text("freeze");
  options.freeze_batch_norm = arguments.has("freeze-bn");
  options.seed = arguments.integer("seed", 0);
  check(options);
  return options;
}

}  // namespace netlap
