#pragma once

#include "graph/ir/graph.h"

namespace netlap {

/// Replaces `softmax(q k') v`, with any scales, masks and guard against NaN, by an Attention with
/// the same values and gradients, also for rows in which every key is hidden. A
/// constant mask is dropped if it hides nothing, and becomes a flag if it is the causal one.
bool recognize_attention(Graph& graph);

}  // namespace netlap
