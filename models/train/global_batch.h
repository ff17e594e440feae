#pragma once

#include <vector>

#include "models/data/loader.h"
#include "runtime/distributed/process_group.h"

namespace netlap {

/// What all ranks know of the batch of which each holds a share.
struct GlobalBatch {
  int64_t samples = 0;
  int64_t decoded_on_gpu = 0;
  std::vector<UnreadableSample> unreadable;
  bool interrupted = false;  ///< on any rank
};

/// All ranks call it before each batch, so that they skip it, or stop, together.
GlobalBatch pool_shares(ProcessGroup& ranks, const Batch& share, bool interrupted);

}  // namespace netlap
