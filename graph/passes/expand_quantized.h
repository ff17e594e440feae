#pragma once

#include <functional>

#include "graph/ir/graph.h"
#include "ops/launch/call.h"

namespace netlap {

struct QuantizedSupport {
  /// Whether the backend has an engine for the call, other than a plain one.
  std::function<bool(const Call&)> has_engine;
  bool is_gpu = false;
  /// The type in which a product with an 8-bit result is computed if it has no engine.
  DType fallback = DType::F32;
};

/// Rewrites each 8-bit product that has no engine. If its bare sums have one, the epilogue becomes
/// pointwise work. Otherwise the product runs in floats, with a note that says why.
///
/// On a GPU, where a division takes longer than a byte takes to move, a Quantize in a graph with
/// such products also multiplies by the reciprocal of a constant scale.
bool expand_quantized(Graph& graph, const QuantizedSupport& support);

}  // namespace netlap
