#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Moves what follows a convolution or matrix product into it: a constant scale for each channel
/// goes into constant weights, which folds inference batch norm away, and a bias, a residual and an
/// activation become its Epilogue. A product that something else reads too is left alone, and
/// so is a scale that would take the weights out of their type's range, such as a division by zero.
bool attach_epilogues(Graph& graph);

}  // namespace netlap
