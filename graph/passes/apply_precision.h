#pragma once

#include <string>

#include "graph/graph.h"
#include "runtime/pattern.h"

namespace netlap {

/// Recasts a graph's F16, BF16 and F32 work for a policy whose products run in `storage`. With a
/// 16-bit `storage`, activations are kept in it too, but not what derives from a sum, a square, an
/// exponential or a constant beyond its range, and not the nodes that the regular expression
/// `keep_fp32` is found in. Inputs, outputs and variables keep their types.
void apply_precision(Graph& graph, DType storage, const std::string& keep_fp32);

/// Whether the pattern is found in the name or module of one of the origin's nodes.
bool is_named_by(const Pattern& pattern, const Origin& origin);

}  // namespace netlap
