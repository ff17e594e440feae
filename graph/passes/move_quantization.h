#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Moves each Dequantize past the views, maximum pooling, padding, masks, gathers and
/// concatenations that read it, so that they work on 8 bits, and drops a Quantize that then only
/// undoes it. Numbers whose zero point is 128 from zero first change their signedness, which makes
/// it zero. No result changes.
bool move_quantization(Graph& graph);

}  // namespace netlap
