#pragma once

#include <optional>
#include <vector>

#include "graph/lower/assign_layouts.h"
#include "graph/lower/expression.h"

namespace netlap {

/// A fusible node's result in terms of stored values alone.
struct Formula {
  Expression expression;
  int result = 0;
  Origin origin;  ///< of all the nodes whose work it does
};

struct Inlined {
  /// For each node, its formula if it is fusible and its result is stored.
  std::vector<std::optional<Formula>> stored;
  /// For each node, whether something other than a fused kernel reads its result.
  std::vector<bool> escapes;
};

/// The first half of fusion: decides which pointwise results go to memory. The others are computed
/// where they are used, through any views, and more than once if that moves fewer bytes. This is
/// also what lets a backward pass recompute a normalised activation instead of keeping it.
Inlined inline_pointwise(const LaidOut& laid);

}  // namespace netlap
