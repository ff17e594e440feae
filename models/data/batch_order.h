#pragma once

#include <vector>

#include "models/data/dataset.h"

namespace netlap {

struct Batching {
  int64_t size = 32;  ///< for each rank
  /// The model takes no smaller batch, so a short one is filled up with samples of weight zero.
  bool fixed_size = false;
  bool shuffle = true;
  bool augment = true;
  uint64_t seed = 0;
  /// The ranks take the samples of each global batch in turn, as PyTorch's DistributedSampler does.
  int rank = 0;
  int ranks = 1;
};

struct BatchRecipe {
  BatchTypes types;
  /// Fewer than the types say if the batch is to be filled up. A short global batch may leave a
  /// rank none.
  std::vector<int64_t> samples;
  std::optional<uint64_t> variation;
};

/// Which samples make up each batch of a run. That depends on the batch's position alone, so the
/// position is all that a checkpoint needs. The global batches do not depend on how many ranks
/// share them.
class BatchOrder {
 public:
  BatchOrder(std::shared_ptr<const Dataset> data, Batching batching);

  const Dataset& data() const { return *data_; }
  const Batching& batching() const { return batching_; }
  /// The samples of all ranks in a full batch.
  int64_t global_size() const { return global_size_; }
  int64_t batches_an_epoch() const { return batches_an_epoch_; }
  BatchTypes largest_types() const;

  /// `position` counts on from epoch to epoch.
  BatchRecipe at(int64_t position);

 private:
  BatchTypes types_for(int bucket, int64_t samples) const;
  void deal(int64_t epoch);

  std::shared_ptr<const Dataset> data_;
  Batching batching_;
  int64_t global_size_;
  bool fills_up_ = false;
  int64_t batches_an_epoch_ = 0;
  int64_t epoch_ = 0;
  std::vector<std::vector<int64_t>> batches_;  ///< of that epoch
};

}  // namespace netlap
