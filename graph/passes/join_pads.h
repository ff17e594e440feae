#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// The gradient of a tensor that was split is a sum of padded parts. Where those parts come from
/// ops that can write them into their places, the sum becomes a Concat, which then costs no copy.
/// Attention's gradient can do that for a packed projection, and pointwise work for a gate.
bool join_pads(Graph& graph);

}  // namespace netlap
