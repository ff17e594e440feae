#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/ir/leaves.h"
#include "models/train/parameter_pack.h"

namespace netlap {

// Which of a model's initializers are trained, and what the user is told about that.

/// The node that makes `value`, seen through views and casts.
int source_of(const Graph& graph, Value value);

/// Null unless the node is a trainable Variable.
const Variable* parameter_at(const Node& node);

/// `"a", "b", "c" and 5 more`.
std::string first_few(const std::vector<std::string>& names);

/// Makes constants of the parameters whose name `pattern` is found in, and of the whole
/// exponents of formulas such as a variance, and returns their names.
/// Throws an InputError if the pattern is not a regular expression or matches nothing.
std::vector<std::string> hold_parameters(Graph& graph, const std::string& pattern);

/// Gives notice of what is trained and what is held: the frozen parameters, and the float
/// initializers of rank 0, which the importer takes for the numbers of formulas. Throws an
/// InputError if nothing is trained.
void announce_parameters(const ParameterPack& pack, std::vector<std::string> held,
                         const NamedTensors& initializers);

}  // namespace netlap
