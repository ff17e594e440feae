#pragma once

#include "graph/ir/rewrite.h"

namespace netlap {

// What the recognisers ask about a value.

/// The node that makes `value`, if it applies `fn`.
const Node* applying(const Builder& b, Fn fn, Value value);

/// `factor * value`.
struct Scaled {
  Value value;
  double factor = 1;
};

/// Looks through multiplications and divisions by finite, nonzero constants.
Scaled without_factors(const Builder& b, Value value);

/// Looks through casts from one float type to another.
Value without_casts(const Builder& b, Value value);

/// Makes what is added from now on stand also for the nodes between `result` and `operands`.
void absorb_between(Rewriter& b, Value result, const Values& operands);

/// Whether the graph has parameters that a training step updates.
bool is_trained(const Graph& graph);

}  // namespace netlap
