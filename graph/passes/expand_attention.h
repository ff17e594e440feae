#pragma once

#include <functional>

#include "graph/ir/graph.h"
#include "ops/launch/call.h"

namespace netlap {

/// Spells each Attention and AttentionGrad out as MatMuls, reductions and pointwise functions, with
/// the softmax in FP32, unless `is_served` says that there is an engine for it.
bool expand_attention(Graph& graph, const std::function<bool(const Call&)>& is_served = {});

}  // namespace netlap
