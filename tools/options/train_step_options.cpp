#include "runtime/base/text.h"
#include "tools/options/run_options.h"

namespace netlap {

OptionGroup train_step_options() {
  return {
      "Training step",
      {run_option("loss", "cross-entropy|mse|l1|bce|ctc|output:NAME",
                  "What to minimise (default: cross-entropy)",
                  [](auto& o, auto& v) {
                    const Loss loss = parse_loss(v.text);
                    o.training.loss.kind = loss.kind;
                    o.training.loss.output = loss.output;
                  }),
       run_option("label-smoothing", "X",
                  "Share of each label spread over all classes (default: 0)",
                  [](auto& o, auto& v) { o.training.loss.label_smoothing = v.number(); }),
       run_option("optimizer", "sgd|adam|adamw",
                  "With PyTorch's formulas and defaults (default: sgd)",
                  [](auto& o, auto& v) { o.training.optimizer.kind = parse_optimizer(v.text); }),
       run_option("lr", "X", "Learning rate (default: 0.001)",
                  [](auto& o, auto& v) { o.training.optimizer.learning_rate = v.number(); }),
       run_option("momentum", "X", "For sgd (default: 0)",
                  [](auto& o, auto& v) { o.training.optimizer.momentum = v.number(); }),
       run_option("nesterov", "", "Use Nesterov momentum",
                  [](auto& o, auto&) { o.training.optimizer.nesterov = true; }),
       run_option("beta1", "X", "For adam and adamw (default: 0.9)",
                  [](auto& o, auto& v) { o.training.optimizer.beta1 = v.number(); }),
       run_option("beta2", "X", "For adam and adamw (default: 0.999)",
                  [](auto& o, auto& v) { o.training.optimizer.beta2 = v.number(); }),
       run_option("epsilon", "X", "For adam and adamw (default: 1e-8)",
                  [](auto& o, auto& v) { o.training.optimizer.epsilon = v.number(); }),
       run_option("weight-decay", "X", "On all parameters (default: 0.01 for adamw, else 0)",
                  [](auto& o, auto& v) { o.training.optimizer.weight_decay = v.number(); }),
       run_option("schedule", "constant|cosine|step",
                  "How the learning rate decays (default: constant)",
                  [](auto& o, auto& v) { o.training.schedule.kind = parse_schedule(v.text); }),
       run_option("warmup-steps", "N",
                  "Raise the rate linearly over the first N steps (default: 0)",
                  [](auto& o, auto& v) { o.training.schedule.warmup_steps = v.integer(); }),
       run_option("step-size", "N", "Steps between the drops of --schedule step",
                  [](auto& o, auto& v) { o.training.schedule.step_size = v.integer(1); }),
       run_option("gamma", "X", "Factor of each drop (default: 0.1)",
                  [](auto& o, auto& v) { o.training.schedule.gamma = v.number(); }),
       run_option("clip-norm", "X", "Clip the global L2 norm of the gradients to X",
                  [](auto& o, auto& v) { o.training.clip_norm = v.number(); }),
       run_option("accumulate", "N",
                  "Average the gradients of N batches for each step (default: 1)",
                  [](auto& o, auto& v) { o.training.accumulate = v.integer(1, 1'000'000); }),
       run_option("loss-scale", "X",
                  "Initial value of the dynamic FP16 loss scale (default: 65536)",
                  [](auto& o, auto& v) { o.training.loss_scale = v.number(); }),
       run_option("freeze", "REGEX", "Freeze the parameters whose names match",
                  [](auto& o, auto& v) { o.training.freeze = v.text; }),
       run_option("freeze-bn", "", "Use batch norm's running statistics, and do not update them",
                  [](auto& o, auto&) { o.training.freeze_batch_norm = true; })}};
}

TrainOptions RunOptions::train_options(int64_t total_steps) const {
  const bool decays_in_steps = training.schedule.kind == Schedule::Kind::Step;
  if (decays_in_steps && !given.contains("step-size")) fail("--schedule step needs --step-size");
  if (!decays_in_steps && (given.contains("step-size") || given.contains("gamma"))) {
    fail("--step-size and --gamma are for --schedule step");
  }
  TrainOptions options = training;
  options.schedule.total_steps = total_steps;
  check(options);
  return options;
}

}  // namespace netlap
