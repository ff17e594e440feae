#pragma once

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/launch/backend.h"

namespace netlap::test {

/// Runs the very text of one of our GPU kernels on the CPU. It is compiled as host code behind a
/// shim for CUDA's built-ins, together with all others that are waiting, when it is first prepared.
/// Clusters run one after another, and each of their threads is a fiber, for barriers and shuffles.
Engine host_engine(const cuda::OwnKernel& kernel, const Call& call);

}  // namespace netlap::test
