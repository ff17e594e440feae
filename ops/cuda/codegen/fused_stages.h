#pragma once

#include "ops/cuda/codegen/fused_geometry.h"
#include "ops/cuda/codegen/own_kernel.h"

namespace netlap::cuda {

/// The kernel for a fused problem in this geometry, and a second one if blocks share reductions.
/// `opening` is put before the first one's body.
OwnKernel fused_stages(const Call& call, const FusedProblem& problem, const Geometry& geometry,
                       const Target& target, const std::string& opening = "");

/// Renames the first of those stages after the product that it computes. The name keeps the tail's
/// functions if `has_tail`, as in "netlap_gemv_gelu".
void name_after_product(Stage& stage, std::string_view product, bool has_tail);

}  // namespace netlap::cuda
