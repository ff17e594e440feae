#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// In inference, does the work that follows a Concat of channels, or nearest upsampling, on the
/// tensors before it, so that the large one is never stored:
///
/// - Pointwise work and reductions over positions take each part at its own resolution.
/// - A 1x1 convolution of an upsampled part runs before the upsampling.
/// - A larger one becomes a transposed convolution of the small tensor, whose filter sums the taps
///   that would read the same element. For 3x3 and a factor of 2 that is 4/9 of the work.
bool work_on_parts(Graph& graph);

}  // namespace netlap
