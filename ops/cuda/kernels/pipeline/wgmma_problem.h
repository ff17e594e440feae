#pragma once

#include <optional>

#include "ops/launch/call.h"
#include "ops/primitives/matmul.h"

namespace netlap::cuda {

/// A MatMul, or a 1x1 convolution or its data gradient seen as one, if it is in the form that our
/// Hopper kernels take: 16 bits, one row-major a and c, and all rows aligned to 16 bytes.
std::optional<GemmProblem> wgmma_problem(const Call& call);

}  // namespace netlap::cuda
