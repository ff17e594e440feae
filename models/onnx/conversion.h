#pragma once

#include "graph/ir/builder.h"

namespace netlap::onnx {

/// ONNX's Cast. A 4-bit integer gets the low bits of the nearest integer. What an 8-bit float
/// cannot hold becomes its largest value if `saturating`, and else infinity or, lacking that, NaN.
Value convert(Builder& b, Value x, DType to, bool saturating);

}  // namespace netlap::onnx
