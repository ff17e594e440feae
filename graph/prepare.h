#pragma once

#include "graph/graph.h"
#include "graph/options.h"

namespace netlap {

/// The passes that do not depend on the device: folds constant scales and shifts (inference batch
/// norm) into products, attaches epilogues, and spells the precision policy out as casts. Inputs,
/// outputs and variables keep their types. Autodiff comes after this and before `Compiler`.
Graph prepare(Graph graph, const CompileOptions& options);

}  // namespace netlap
