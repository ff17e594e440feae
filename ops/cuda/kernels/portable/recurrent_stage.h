#pragma once

#include <string>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/recurrent.h"

namespace netlap::cuda {

/// The hidden units that a block of a recurrent kernel serves, one for each lane of a warp.
constexpr int kUnitsPerBlock = 32;

/// A stage that declares the `operands` and `kLayer` of recurrent_operands.cuh, and then runs
/// `statement`.
Stage recurrent_stage(const Call& call, const RecurrentProblem& p, const std::string& statement);

}  // namespace netlap::cuda
