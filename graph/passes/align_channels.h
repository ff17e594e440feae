#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Stores the channels between convolutions in the order, and with the padding, that a GPU's
/// 16-byte loads need. Constant weights absorb both, so a width such as 58 costs no copy around
/// each layer. Slices, Concats and shuffles of channels become moves of whole aligned blocks, in
/// one kernel.
///
/// Padding repeats a true channel, so it stays finite through any pointwise work unless that
/// channel does not. The convolution that reads it gives it weights of zero.
bool align_channels(Graph& graph);

}  // namespace netlap
