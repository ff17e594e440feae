#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// (a b)ᵀ becomes bᵀ aᵀ, so that the product is written in the order that is wanted. The weight
/// gradient of a linear layer is the usual case.
bool swap_product_operands(Graph& graph);

}  // namespace netlap
