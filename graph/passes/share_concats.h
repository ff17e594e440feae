#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// A Concat that starts with all the parts of an earlier one takes that one's result in their
/// place. Layout assignment then keeps the earlier inside the later, so each layer of a DenseNet
/// writes its channels once.
bool share_concats(Graph& graph);

}  // namespace netlap
