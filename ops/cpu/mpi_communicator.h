#pragma once

#include <memory>

#include "runtime/distributed/communicator.h"
#include "runtime/distributed/rank_place.h"

namespace netlap::cpu {

/// Loads Open MPI and joins the ranks that its launcher started; a process can do so once. The
/// collectives work on host memory, and return when they are done.
std::shared_ptr<Communicator> open_mpi(const RankPlace& place);

}  // namespace netlap::cpu
