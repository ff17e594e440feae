#pragma once

#include "models/onnx/contrib/composer.h"

namespace netlap::onnx {

/// Integers that stand for `(codes - zero) * scale`. `zero` may be nothing.
struct Quantized {
  Expr codes;
  Expr scale;
  Expr zero;

  /// A vector of scales lies along `axis`.
  Expr real(int64_t axis = 1) const {
    return call("DequantizeLinear", {codes, scale, zero}, {{"axis", axis}});
  }
};

/// Over the whole tensor's range, to u8.
inline Quantized quantize_dynamically(const Expr& x) {
  const Exprs parts = call_all("DynamicQuantizeLinear", {x}, 3);
  return {parts[0], parts[1], parts[2]};
}

/// The real matrix product, in the form that ONNX Runtime's quantiser writes before it is fused.
inline Expr multiply_integers(const Quantized& a, const Quantized& b) {
  const Expr sums = call("MatMulInteger", {a.codes, b.codes, a.zero, b.zero});
  const Expr scale = a.scale.cast(DType::F32) * b.scale.cast(DType::F32);
  return (sums.cast(DType::F32) * scale).cast(b.scale.dtype());
}

}  // namespace netlap::onnx
