#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Turns MatMuls of one operand with different constant weights, such as attention's three
/// projections, into slices of one wider MatMul. Biases must be in the epilogues already.
bool merge_products(Graph& graph);

}  // namespace netlap
