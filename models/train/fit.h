#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <optional>

#include "models/data/batch_order.h"
#include "models/data/loader_options.h"
#include "models/data/unreadable.h"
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
  int64_t unreadable_samples = 0;  ///< skipped, and not among `samples`
  int64_t unreadable_validation_samples = 0;
  int64_t decoded_on_gpu = 0;  ///< samples, since the run was last resumed
  std::optional<double> validation_loss;
  std::optional<double> validation_accuracy;  ///< if the targets are classes
};

/// Of one batch that was trained on.
struct BatchReport : StepResult {
  int64_t epoch = 0;        ///< from 1
  int64_t step = 0;         ///< the optimizer step that it belongs to, from 1
  bool ends_step = false;   ///< false while gradients accumulate
  bool ends_epoch = false;  ///< or the run; an EpochReport follows
  int64_t samples = 0;
  double seconds = 0;  ///< with the wait for its data, and without compiling
};

struct FitOptions {
  /// The run ends at whichever of these comes first, counted from its very beginning.
  int64_t batches = 0;
  int64_t steps = INT64_MAX;
  int workers = 1;  ///< see LoaderOptions
  JpegDecoding decoding = JpegDecoding::Cpu;
  std::optional<int64_t> most_unreadable;  ///< samples in one pass over the data

  std::filesystem::path checkpoint_folder;
  /// Saves after each epoch and at the end. If false, only a run that ends early saves.
  bool keep_checkpoints = false;
  int64_t checkpoint_steps = 0;          ///< also saves after each so many steps, unless 0
  bool resume = false;                   ///< from the folder's checkpoint, if it has one
  std::vector<std::string> class_names;  ///< a checkpoint of other classes is refused

  std::function<bool()> interrupted = [] { return false; };
  std::function<void(const BatchReport&)> on_batch = [](const BatchReport&) {};
  std::function<void(const EpochReport&)> on_epoch = [](const EpochReport&) {};
  std::function<void(const UnreadableSample&)> on_unreadable = [](const UnreadableSample&) {};
  /// Writes the results, so that a failure to do so leaves a checkpoint too.
  std::function<void()> on_finish = [] {};

  std::string image_options;  ///< resuming a checkpoint that has others gets a notice
};

struct FitResult {
  bool finished = false;
  std::exception_ptr error;  ///< what ended the run; null if it finished or was interrupted
  /// If it did not finish, the folder that holds its last state; empty if none could be saved.
  std::filesystem::path checkpoint_folder;
};

/// Trains batch after batch, and validates after each epoch. Throws only before the first step.
/// Whatever ends the run after that, it saves a checkpoint if the state can be read and is finite,
/// and gives notice of how to go on.
///
/// All of the trainer's ranks call it, and end together. Only rank 0 reads and writes checkpoints,
/// and calls the functions whose names begin with `on_`.
FitResult fit(Trainer& trainer, const BatchOrder& training,
              const std::optional<BatchOrder>& validation, const FitOptions& options);

}  // namespace netlap
