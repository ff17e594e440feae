#pragma once

#include "models/onnx/padding/rules.h"

namespace netlap::onnx {

// A mask selects and never multiplies, so that a NaN in the padding cannot get through.

/// `x` with `fill` in the padding of these axes.
Value masked(Padder& p, const Padded& x, const Axes& axes, const Tensor& fill);
Value masked(Padder& p, const Padded& x, const Axes& axes, double fill);

/// An operand of a product that sums over `axis`, whose padding adds nothing to the sums.
Value summable(Padder& p, const Padded& x, int64_t axis);

/// Scores that are -inf in the padding of `axis`. Where they come from a product, as in attention,
/// its keys are masked and its bias is -inf. Fused attention takes that form at no further cost.
Value hidden_from_softmax(Padder& p, const Padded& scores, int64_t axis);

}  // namespace netlap::onnx
