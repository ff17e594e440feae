#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// The gradient of a tensor that was split is a sum of padded parts. Where those parts come from an
/// op that can write them into their places, as attention's gradient can for a packed projection,
/// the sum becomes a Concat, which then costs no copy.
bool join_pads(Graph& graph);

}  // namespace netlap
