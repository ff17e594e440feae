#pragma once

#include "graph/ir/builder.h"

// Quantised numbers q stand for the real values `(q - zero) * scale`. Scales and zero points
// broadcast by NumPy's rule. An operator on quantised tensors is written as `dequantize`, float
// work and `quantize`, which graph/passes/fold_quantization.h turns into 8-bit arithmetic.
namespace netlap {

/// `x / scale + zero`, rounded with saturation to the type of `zero`.
Value quantize(Builder& b, Value x, Value scale, Value zero);

/// The real values, in FP32. `zero` may be null.
Value dequantize(Builder& b, Value q, Value scale, Value zero = {});

}  // namespace netlap
