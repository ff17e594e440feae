#pragma once

#include "ops/primitives/epilogue.h"

namespace netlap {

struct Call;

/// The arithmetic of a convolution or matrix product, whatever its geometry: `a` times `b`, summed
/// in the accumulator's type, then the epilogue. Engines take their types from here, and must
/// decline a product whose types they do not know.
struct Product {
  struct ElementTypes {
    DType a = DType::F32;  ///< the call's first input
    DType b = DType::F32;  ///< its second
    DType accumulator = DType::F32;
    DType result = DType::F32;
  };

  ElementTypes types;
  Epilogue epilogue;

  /// For a call of MatMul, Conv or one of its gradients.
  static Product of(const Call& call, const Epilogue& epilogue);

  /// Whether the operands are of one float type of 16 bits or more, and so have no scale.
  bool is_unscaled_float() const;
  /// Whether the operands are 8-bit floats, or 8-bit integers that are summed in 32 bits.
  bool is_quantized() const;
};

/// The result type of a product of 8-bit operands: that of its epilogue, or else that of its sums,
/// which is I32 for integers and F32 for floats. Throws unless the operands are two integers or two
/// floats of 8 bits.
DType quantized_result(const TensorType& a, const TensorType& b, const Epilogue& epilogue);

}  // namespace netlap
