#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// A Reshape that merges a broadcast axis with another must copy, as when one mask is tiled over a
/// batch or grouped heads are repeated. Pointwise work, and reductions and padding of the last
/// axis, move before such a repeat, where they are smaller and may fold into a constant.
bool work_before_repeats(Graph& graph);

}  // namespace netlap
