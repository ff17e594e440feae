#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Where Slices, Concats and views only permute the rows of one tensor, and take several Concats to
/// do so, one Gather with constant indices does it in a single pass. A Swin Transformer's roll
/// along two axes and its division into windows are the usual case.
bool gather_rows(Graph& graph);

}  // namespace netlap
