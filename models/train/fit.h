#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "models/data/batch_order.h"
#include "models/train/trainer.h"

namespace netlap {

/// Of a whole epoch, or of the part that ends a run.
struct EpochReport {
  int64_t epoch = 0;  ///< from 1
  int64_t steps = 0;  ///< since the run began
  int64_t samples = 0;
  double loss = 0;            ///< the mean over those samples
  int64_t skipped_steps = 0;  ///< whose FP16 gradients overflowed
  double learning_rate = 0;   ///< of its last step
  /// These two leave out compiling, validation and checkpoints.
  double samples_per_second = 0;
  double data_wait_share = 0;
  std::optional<double> validation_loss;
  std::optional<double> validation_accuracy;  ///< if the targets are classes
};

struct FitOptions {
  int64_t batches = 0;  ///< where the run ends, counted from its very beginning
  int workers = 1;

  std::filesystem::path checkpoint_folder;
  /// Saves after each epoch and at the end. If false, only an interruption saves.
  bool keep_checkpoints = false;
  int64_t checkpoint_steps = 0;  ///< also saves after each so many steps, unless 0
  bool resume = false;           ///< from the folder's checkpoint, if it has one

  std::function<bool()> interrupted = [] { return false; };
  std::function<void(const StepResult&)> on_batch = [](const StepResult&) {};
  std::function<void(const EpochReport&)> on_epoch = [](const EpochReport&) {};
};

/// Trains batch after batch, and validates after each epoch. If interrupted, it saves a checkpoint
/// and returns false.
bool fit(Trainer& trainer, const BatchOrder& training, const std::optional<BatchOrder>& validation,
         const FitOptions& options);

}  // namespace netlap
