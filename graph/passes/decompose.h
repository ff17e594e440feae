#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Spells the norms and Softmax out as reductions and pointwise work in at least FP32, which fusion
/// then turns into kernels together with their neighbours.
bool decompose(Graph& graph);

}  // namespace netlap
