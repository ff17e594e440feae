#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Replaces a spelled-out layer norm or RMS norm, with its scale and bias, by a Norm.
bool recognize_norms(Graph& graph);

}  // namespace netlap
