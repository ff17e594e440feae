#pragma once

#include <optional>

#include "ops/cuda/codegen/fused_geometry.h"
#include "ops/primitives/chained.h"

namespace netlap::cuda {

/// Makes the innermost of at least two loops one of `columns` elements. False if it cannot.
bool split_into_rows(FusedProblem& problem, int64_t columns);

/// After that, the distance between an operand's rows, if the loops walk it as a row-major matrix.
std::optional<int64_t> row_pitch(const FusedProblem& problem, size_t operand);

/// A chain's Fused tail as the epilogue of its product, whose result has rows of `columns`
/// elements. The columns are the innermost of at least two loops, the result is the
/// `tiled_operand`, and the other inputs are numbered as the chain's.
///
/// Nothing unless the tail is Fused, needs one pass, and reads the whole result in its order.
std::optional<FusedProblem> chained_tail(const Chained& op, int64_t columns);

/// A product on its own, for a kernel that needs a tail. The tail stores the result with any
/// strides.
Chained with_storing_tail(const Call& product);

}  // namespace netlap::cuda
