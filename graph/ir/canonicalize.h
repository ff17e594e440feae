#pragma once

#include <optional>

#include "graph/ir/builder.h"

namespace netlap {

/// A simpler way to get what `op` would give, if there is one. The Builder asks before it adds any
/// node, so every graph has these properties:
/// - no node but a leaf has an empty result, and no op but a view is an identity;
/// - like views are merged, and a Broadcast is the last view of a chain;
/// - a pointwise function is not repeated along an axis on which all its operands are.
/// No rule changes a value, infinities and NaN included, except that `-0 + 0` stays -0.
std::optional<Values> canonicalize(Builder& b, const Op& op, const Values& inputs, Types results);

}  // namespace netlap
