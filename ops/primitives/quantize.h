#pragma once

#include "ops/primitives/op.h"

// Conversions between real values and the 8-bit numbers q that stand for `(q - zero) * scale`. The
// scale is FP32, and the zero point has q's type. Both have q's rank, with size 1 on each axis
// along which they do not vary. Neither op has a kernel: what is not folded into a product is
// decomposed.
namespace netlap {

/// Whether it is U8, I8 or E4M3, the types that products are computed in.
bool is_quantized_type(DType dtype);

/// (x, scale, zero) to q. Rounds to nearest even, and saturates.
struct Quantize {
  static constexpr std::string_view kName = "Quantize";

  TensorType infer(Types inputs) const;
  std::string attributes() const { return ""; }
};

/// (q, scale, zero) to x.
struct Dequantize {
  static constexpr std::string_view kName = "Dequantize";
  DType to = DType::F32;

  TensorType infer(Types inputs) const;
  std::string attributes() const { return std::string(name_of(to)); }
};

}  // namespace netlap
