#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Replaces a spelled-out GELU by one function. The erf form and the tanh form stay apart.
bool recognize_gelu(Graph& graph);

}  // namespace netlap
