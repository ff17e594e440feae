#pragma once

#include <optional>

#include "ops/cuda/codegen/fused_geometry.h"
#include "ops/primitives/chained.h"

namespace netlap::cuda {

/// A chain's Fused tail as the epilogue of its product, whose result has rows of `columns`
/// elements. The columns are the innermost of at least two loops, the result is the
/// `tiled_operand`, and the other inputs are numbered as the chain's.
///
/// Nothing unless the tail is Fused, needs one pass, and reads the whole result in its order.
std::optional<FusedProblem> chained_tail(const Chained& op, int64_t columns);

/// A product on its own, for a kernel that needs a tail.
Chained with_storing_tail(const Call& product);

}  // namespace netlap::cuda
