#pragma once

#include "graph/ir/builder.h"

namespace netlap {

/// A model with grouped-query attention repeats each head of its keys and values, which copies a
/// decoder's whole cache for every token. If both [B, H, K, D] tensors repeat theirs equally often,
/// this replaces them by what they are before that, with any pointwise work in between.
void undo_repeated_heads(Builder& b, Value& keys, Value& values);

}  // namespace netlap
