#pragma once

#include <filesystem>
#include <optional>

#include "models/train/checkpoint.h"
#include "models/train/trainer.h"

namespace netlap {

/// Decides where the checkpoints of one run go. It never replaces a checkpoint by a worse one.
class CheckpointKeeper {
 public:
  /// The trainer and the order must outlive it.
  CheckpointKeeper(Trainer& trainer, const BatchOrder& order, std::filesystem::path folder,
                   const std::vector<std::string>& class_names, std::string image_options);

  bool has_file() const;
  /// Gives the trainer the state in the folder.
  Progress resume();
  /// From now on, checkpoints allow the data to lose samples.
  void note_bad_samples();

  /// Throws if the parameters are not finite, or the file cannot be written. A checkpoint of
  /// another run is first moved to the subfolder "previous".
  void save(const Progress& progress);

  /// Saves the state of a run that ends early, and returns the folder to resume from. A `suspect`
  /// state, which may be what made the run fail, goes to the subfolder "failed" if the run has a
  /// checkpoint already. If the folder cannot be written, a new temporary one is tried.
  std::filesystem::path rescue(const Progress& progress, bool suspect);

 private:
  void write(const std::filesystem::path& folder, const Progress& progress) const;
  void write_own(const Progress& progress);

  Trainer& trainer_;
  const BatchOrder& order_;
  std::filesystem::path folder_;
  std::string classes_;  ///< see Checkpoint
  std::string image_options_;
  bool is_own_ = false;  ///< whether the folder's checkpoint is of this run
  /// The position that it holds, unless something else has changed since.
  std::optional<int64_t> saved_position_;
  bool met_bad_samples_ = false;
};

}  // namespace netlap
