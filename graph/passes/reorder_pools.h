#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// An average pool and a 1x1 convolution commute, so they run in the order that moves fewer bytes:
/// a pool that shrinks the image goes first, and so does a convolution that drops most channels.
/// A small pool of pointwise results also becomes pointwise work, so that those are never stored.
bool reorder_pools(Graph& graph);

}  // namespace netlap
