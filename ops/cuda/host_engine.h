#pragma once

#include <optional>

#include "ops/launch/backend.h"

namespace netlap::cuda {

class Context;

/// Runs a call on the CPU from within a GPU step: copies down, a host function, and copies up, all
/// as nodes of the CUDA Graph. Nothing if the CPU cannot run it either.
std::optional<Engine> host_engine(const Call& call, Context& context);

}  // namespace netlap::cuda
