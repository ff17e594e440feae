#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "models/train/parameter_pack.h"

namespace netlap {

// Which of a model's initializers are trained, and what the user is told about that.

/// Makes constants of the parameters whose name `pattern` is found in, and returns their names.
/// Throws an InputError if the pattern is not a regular expression or matches nothing.
std::vector<std::string> hold_parameters(Graph& graph, const std::string& pattern);

/// Gives notice if the export has folded its batch norms away or merged equal parameters.
void warn_of_lossy_export(const Graph& graph);

/// Gives notice of what is trained and what is held: the frozen parameters, and the float
/// initializers of rank 0, which the importer takes for the numbers of formulas. Throws an
/// InputError if nothing is trained.
void announce_parameters(const ParameterPack& pack, std::vector<std::string> held,
                         const NamedTensors& initializers);

}  // namespace netlap
