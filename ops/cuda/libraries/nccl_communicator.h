#pragma once

#include <memory>

#include "runtime/distributed/communicator.h"
#include "runtime/distributed/rank_place.h"
#include "runtime/execute/device.h"

namespace netlap::cuda {

/// Loads NCCL, and connects a GPU's device to those of the other ranks. The collectives go into its
/// stream, and so can be captured in a graph.
std::shared_ptr<Communicator> open_nccl(Device& device, const RankPlace& place);

int gpu_count();

}  // namespace netlap::cuda
