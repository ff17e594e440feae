#pragma once

#include "graph/ir/builder.h"
#include "tests/support/cases.h"

namespace netlap::test {

/// How a tensor is quantised. Values up to 1 fit.
struct Format {
  DType dtype = DType::I8;
  double zero = 0;
};

/// Quantize, then Dequantize, for values up to `largest`.
Value rounded(Builder& b, Value x, Format format, double largest = 1);

/// Dequantised constants, with a scale for each position of `axis`.
Value quantized_weights(Builder& b, const Shape& shape, int64_t axis, Format format = {});

/// Q/DQ graphs of one layer that is named "product". Between them they have every operand type,
/// kind of result and epilogue, and ragged tiles on every side.
std::vector<Case> quantized_cases();

}  // namespace netlap::test
