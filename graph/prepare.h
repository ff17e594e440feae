#pragma once

#include "graph/ir/graph.h"
#include "graph/options.h"

namespace netlap {

/// The type in which a precision other than `Own` holds activations and weights.
DType storage_of(Precision precision);

/// The passes that do not depend on the device: folds constant scales and shifts (inference batch
/// norm) into products, attaches epilogues, and spells the precision policy out as casts. Inputs,
/// outputs and variables keep their types. Autodiff comes after this and before `Compiler`.
Graph prepare(Graph graph, const CompileOptions& options);

}  // namespace netlap
