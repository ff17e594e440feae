#pragma once

#include "graph/ir/graph.h"
#include "graph/tune/selection.h"

namespace netlap {

/// Replaces each product by the fastest of its candidates, or by the one that the user asked for.
/// A candidate is timed as a program of its own, with the copies that it needs and its best
/// engines.
void choose_candidates(Graph& graph, Selection& selection);

}  // namespace netlap
