#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace netlap {

/// What is minimised. Each is a mean, as in PyTorch.
struct Loss {
  enum class Kind : uint8_t {
    CrossEntropy,  ///< of logits, against i64 classes or against probabilities
    Mse,
    L1,
    Bce,     ///< of logits, or of probabilities if the output comes from a sigmoid
    Ctc,     ///< of logits [N, frames, classes]
    Output,  ///< the output itself; needs no target
  };

  Kind kind = Kind::CrossEntropy;
  std::string output;  ///< the model's output that it is taken of; if empty, the first
  double label_smoothing = 0;
  int64_t blank = 0;  ///< CTC's blank class
};

/// PyTorch's formulas and defaults.
struct Optimizer {
  enum class Kind : uint8_t { Sgd, Adam, AdamW };

  Kind kind = Kind::Sgd;
  double learning_rate = 1e-3;
  std::optional<double> weight_decay;  ///< if unset, 0.01 for AdamW and else 0
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// The factor on the learning rate at each update: a linear warm-up, then the decay.
struct Schedule {
  enum class Kind : uint8_t { Constant, Cosine, Step };

  Kind kind = Kind::Constant;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;  ///< Cosine reaches zero here; counts the warm-up too
  int64_t step_size = 0;    ///< Step multiplies by `gamma` after each so many updates
  double gamma = 0.1;
};

struct TrainOptions {
  Loss loss;
  Optimizer optimizer;
  Schedule schedule;
  double clip_norm = 0;    ///< the most that the L2 norm of all gradients may be; 0 for no limit
  int64_t accumulate = 1;  ///< batches whose gradients are averaged for one update
  /// The first loss scale, if the graph computes in FP16. It is halved when gradients overflow and
  /// doubled after 2000 updates without.
  double loss_scale = 65536;
  /// Parameters whose name this regular expression is found in keep their values.
  std::string freeze;
  bool freeze_batch_norm = false;
  uint64_t seed = 0;          ///< of dropout
  bool keep_outputs = false;  ///< makes `Trainer::outputs` work after a training step too
};

// Each throws an InputError that lists the names.
/// "cross-entropy", "mse", "l1", "bce", "ctc" or "output:NAME".
Loss parse_loss(std::string_view name);
/// "sgd", "adam" or "adamw".
Optimizer::Kind parse_optimizer(std::string_view name);
/// "constant", "cosine" or "step".
Schedule::Kind parse_schedule(std::string_view name);

std::string name_of(const Loss& loss);
std::string_view name_of(Optimizer::Kind kind);
std::string_view name_of(Schedule::Kind kind);

/// Throws an InputError that names the first option whose value makes no sense.
void check(const TrainOptions& options);

}  // namespace netlap
