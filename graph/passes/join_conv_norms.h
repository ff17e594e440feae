#pragma once

#include "graph/ir/graph.h"
#include "ops/launch/target.h"

namespace netlap {

/// For 16-bit training on a GPU: a batch norm and the widening 1x1 convolution before it become a
/// ConvNorm, where the memory traffic that this saves outweighs its small products.
bool join_conv_norms(Graph& graph, const Target& target);

}  // namespace netlap
