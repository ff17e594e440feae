#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Gives notice where a graph imported for training shows that its export lost something: batch
/// norms folded away, equal parameters merged, a tied weight stored twice, or an embedding's
/// `padding_idx`.
void warn_of_lossy_export(const Graph& graph);

}  // namespace netlap
