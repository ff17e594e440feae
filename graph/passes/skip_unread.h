#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Computes only the rows of a product that something reads, if those are at most half. A
/// classifier that reads one token thus runs most of its last layer on that token alone, and so
/// does its backward pass. The Slice moves up through views, pointwise ops, norms, matrix products
/// and attention's queries. True if the graph changed.
bool skip_unread(Graph& graph);

}  // namespace netlap
