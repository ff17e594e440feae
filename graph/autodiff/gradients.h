#pragma once

#include "graph/ir/builder.h"

namespace netlap {

/// Adds the backward pass to `b`: given `dy`, the gradient of `y`, it returns the gradient of each
/// of `sources`, in that source's type. The sources must be leaves. Only what they need is added,
/// with the forward node's origin in Phase::Backward. Throws an InputError that names the node if
/// an op on the way has no gradient.
///
/// A gradient has the type of its value, except along the residual stream of a post-norm
/// transformer such as BERT. There it stays in FP32, since every sublayer would round it again.
///
/// At a tie, `max` and `min` give each operand half the gradient. If their first operand is a
/// constant number, they are a saturating activation, and like Relu give none at the bound.
Values add_gradients(Builder& b, Value y, Value dy, const Values& sources);

/// Makes ops keep what their gradients need, such as the place of a pool's maximum. Without this
/// pass the backward pass runs them a second time.
bool keep_for_gradients(Graph& graph);

}  // namespace netlap
