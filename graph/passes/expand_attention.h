#pragma once

#include <functional>

#include "graph/ir/graph.h"
#include "ops/launch/call.h"

namespace netlap {

/// Reduces each Attention and AttentionGrad to the form that fused kernels take, if `is_fused` says
/// that there is one for it. The others are spelled out as MatMuls, reductions and pointwise
/// functions, with the softmax in FP32.
bool expand_attention(Graph& graph, const std::function<bool(const Call&)>& is_fused = {});

}  // namespace netlap
