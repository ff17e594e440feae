#pragma once

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_geometry.h"

namespace netlap::cuda {

/// Writes the body of a fused kernel. If the geometry splits a reduction among blocks, the kernel
/// stores no reduced output; it leaves the blocks' results at `partials_offset` in the workspace.
void write_fused(Code& code, const FusedProblem& problem, const Geometry& geometry);

/// Where the results of a Reduce step lie, in bytes, as [split, kept loops]. For the number of
/// steps it gives the workspace's size.
int64_t partials_offset(const FusedProblem& problem, const Geometry& geometry, int step);

}  // namespace netlap::cuda
