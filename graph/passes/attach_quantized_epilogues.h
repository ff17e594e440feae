#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Makes what follows an 8-bit product its epilogue: the scale, the correction for a zero point,
/// any further factors and shifts of the channels, a float residual, a ReLU, and the rounding of
/// the result to 16 or 8 bits. A Quantize first moves ahead of views, maximum pooling and
/// concatenations, so that they move 8 bits.
///
/// A sum with a dequantised residual stays pointwise work, which reads that residual in 8 bits and
/// can be chained to the product.
bool attach_quantized_epilogues(Graph& graph);

}  // namespace netlap
