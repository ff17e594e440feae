#pragma once

#include <functional>

#include "models/data/loader.h"
#include "models/network.h"

namespace netlap {

struct PassOptions {
  int workers = 1;
  std::optional<int64_t> most_unreadable;  ///< see unreadable.h
  int64_t most_samples = INT64_MAX;  ///< the pass ends with the batch that reaches this number
};

struct PassResult {
  int64_t samples = 0;  ///< that were visited
  std::vector<UnreadableSample> unreadable;
};

/// One pass over the data: calls `visit` on each batch that has a readable sample, with its tensors
/// in host memory. Unreadable samples get a notice and are skipped, within the limit. An InputError
/// from `visit` is thrown again with the names of the batch's samples.
PassResult for_each_batch(const BatchOrder& order, Device& device, const PassOptions& options,
                          const std::function<void(const Batch&)>& visit);

/// The tensors that the network takes, without the labels and weights.
NamedTensors inputs_in(const NamedTensors& batch, const Network& network);

}  // namespace netlap
