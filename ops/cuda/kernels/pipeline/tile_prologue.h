#pragma once

#include <optional>
#include <string>

#include "ops/cuda/codegen/fused_geometry.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/chained_prologue.h"

namespace netlap::cuda {

/// Pointwise work on the matrix a of a product, after it has reached shared memory. TMA loads one
/// of the prologue's inputs in the place of a, and each warpgroup overwrites its own 64 rows of a K
/// tile with the results. The other inputs are read from memory, as in any fused kernel.
struct TilePrologue {
  FusedProblem work;
  Matrices source;  ///< the input that TMA loads
  size_t source_operand = 0;

  /// Nothing unless an input has the type of a, and rows that TMA can load.
  static std::optional<TilePrologue> of(const ChainedPrologue& op, const GemmProblem& gemm);

  /// Declares the lambda `prologue`, whose argument is the `tiles` of one warpgroup's box.
  std::string text(const Call& call) const;
};

}  // namespace netlap::cuda
