#pragma once

#include "ops/cuda/driver/context.h"

namespace netlap::cuda {

/// Captures the launches as one CUDA Graph whose edges are theirs, so that branches overlap.
std::unique_ptr<Recording> record_graph(Context& context, std::vector<BoundLaunch> launches);

}  // namespace netlap::cuda
