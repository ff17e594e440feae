#pragma once

#include "graph/ir/graph.h"

namespace netlap {

enum class MergedWeights : uint8_t {
  Constants,  ///< are joined once
  Variables,  ///< are joined in every step, which pays only for the wider products of a GPU
};

/// Turns MatMuls of one operand with different weights, such as attention's three projections, into
/// slices of one wider MatMul. Biases must be in the epilogues already.
bool merge_products(Graph& graph, MergedWeights kind = MergedWeights::Constants);

}  // namespace netlap
