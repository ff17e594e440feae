#pragma once

#include "graph/rewrite.h"

namespace netlap {

/// A rule that spells an Attention or AttentionGrad out as MatMuls, reductions and pointwise
/// functions, with the softmax in FP32.
std::optional<Values> expand_attention(Rewriter& b, const Node& node);

}  // namespace netlap
