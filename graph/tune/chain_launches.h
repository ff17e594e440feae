#pragma once

#include "graph/lower/lower.h"
#include "graph/tune/selection.h"

namespace netlap {

/// Joins a product and the launch that first reads its result into one Chained launch, where
/// the backend has an engine for that and it beats the two apart, or the user asks for it.
/// Pointwise launches that are left then join the product after them, as its prologue.
void chain_launches(Plan& plan, Selection& selection);

}  // namespace netlap
