#pragma once

#include <memory>
#include <vector>

#include "ops/launch/backend.h"
#include "runtime/distributed/communicator.h"
#include "runtime/distributed/rank_place.h"

namespace netlap {

/// Connects the ranks with NCCL if the backend is a GPU's, and else with Open MPI. A single rank
/// needs neither: its collectives are copies. The backend must outlive the communicator.
std::shared_ptr<Communicator> open_communicator(Backend& backend, const RankPlace& place);

/// How many GPUs this process sees. Throws a DeviceError that says why if it can use none.
int gpu_count();

/// Appends the engine of a collective, which is the op's own communicator on every device.
void offer_collective(const Call& call, std::vector<Engine>& engines);

}  // namespace netlap
