#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Moves what follows a convolution or matrix product into it: a constant scale for each channel
/// goes into constant weights, which folds inference batch norm away, and a bias, a residual and an
/// activation become its Epilogue. A product that something else reads too is left alone, and
/// so is a scale that would take the weights out of their type's range, such as a division by zero.
bool attach_epilogues(Graph& graph);

/// In training, takes a residual out of a product's epilogue again if only a layer norm reads the
/// sum. The norm's kernel then adds it without rounding the sum to 16 bits, which lowers the
/// error of BERT's gradients by a tenth.
bool add_residuals_in_norms(Graph& graph);

}  // namespace netlap
