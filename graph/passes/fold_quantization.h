#pragma once

#include <string_view>

#include "graph/ir/graph.h"

namespace netlap {

/// Begins the note of a quantised layer that is not computed in 8 bits. The reason follows.
inline constexpr std::string_view kRunsInFloats = "quantised, but runs in floats: ";

/// Turns each Conv or MatMul of two dequantised operands into a product of their 8-bit numbers,
/// followed by a multiplication with the scales. Any other product that reads a dequantised operand
/// gets a note with the reason, and constant weights that are left over become floats.
///
/// 8-bit products have no gradients, so a graph with trainable variables is left in floats.
bool fold_quantization(Graph& graph);

/// Spells every Quantize and Dequantize as pointwise arithmetic. The graph then has the rounding
/// errors of 8 bits, but the layers and the tensors of the float model.
bool simulate_quantization(Graph& graph);

}  // namespace netlap
