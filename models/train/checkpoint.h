#pragma once

#include <filesystem>

#include "models/data/batch_order.h"
#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

/// How far a run has come.
struct Progress {
  int64_t position = 0;  ///< batches taken from the data
  // Of the epoch under way:
  int64_t samples = 0;
  double loss_sum = 0;  ///< over those samples
  int64_t skipped_steps = 0;
  int64_t unreadable_samples = 0;
};

struct Checkpoint {
  LazyTensors state;  ///< see `Trainer::state`
  Progress progress;
  /// The run has met bad samples, so it may be resumed after they are removed from the data.
  bool met_bad_samples = false;
  std::string classes;        ///< a digest of their names; empty if they have none
  std::string image_options;  ///< as a trained file has them; empty for other data
};

/// The one file in a checkpoint folder.
std::filesystem::path checkpoint_file(const std::filesystem::path& folder);

/// Makes the folder, and throws now if `save_checkpoint` could not write there.
void prepare_checkpoint_folder(const std::filesystem::path& folder);

/// Whatever happens meanwhile, the folder then holds the earlier checkpoint or this one.
void save_checkpoint(const std::filesystem::path& folder, const Checkpoint& checkpoint,
                     const BatchOrder& order);

/// Throws an InputError if the file is damaged, of a newer format, or of a run with other batches.
Checkpoint load_checkpoint(const std::filesystem::path& folder, const BatchOrder& order);

}  // namespace netlap
