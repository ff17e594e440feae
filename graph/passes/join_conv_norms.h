#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// For training in 16 bits: a batch norm and the widening 1x1 convolution before it become a
/// ConvNorm, where the memory traffic that this saves outweighs its small products.
bool join_conv_norms(Graph& graph);

}  // namespace netlap
