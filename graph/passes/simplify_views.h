#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Removes the Reshapes and Transposes that would cost a copy, in the forward or the backward pass,
/// although the model's values do not need one:
///
/// - A chain of them that amounts to one Reshape and one Transpose becomes those two. A step that
///   merges axes which a later step splits again is then gone. Any other chain copies only once.
/// - The Concat that swaps the halves of a head in a rotary embedding becomes a view.
/// - A Slice of such a chain moves to its start, so that the gradients of a packed projection's
///   parts are put together in the projection's own layout.
/// - A matrix product treats all rows alike, so it takes them in the order in which they were made,
///   if the model reorders them both before and after it.
///
/// Biases must be epilogues already. True if the graph changed.
bool simplify_views(Graph& graph);

}  // namespace netlap
