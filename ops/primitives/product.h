#pragma once

#include "ops/primitives/epilogue.h"

namespace netlap {

struct Call;

/// How many FP32 factors turn a tensor's stored numbers into the values that they stand for.
enum class Scaling : uint8_t { None, PerTensor, PerChannel };

/// The arithmetic of a convolution or matrix product, whatever its geometry: `a` times `b`, summed
/// in the accumulator's type, then the epilogue. Engines take their types from here, and must
/// decline a product whose types or scales they do not know.
struct Product {
  struct ElementTypes {
    DType a = DType::F32;  ///< the call's first input
    DType b = DType::F32;  ///< its second
    DType accumulator = DType::F32;
    DType result = DType::F32;
  };
  struct Scales {
    Scaling a = Scaling::None;
    Scaling b = Scaling::None;
    Scaling result = Scaling::None;

    bool operator==(const Scales&) const = default;
  };

  ElementTypes types;
  Scales scales;
  Epilogue epilogue;

  /// For a call of MatMul, Conv or one of its gradients.
  static Product of(const Call& call, const Epilogue& epilogue);

  /// Whether the operands are of one float type of 16 bits or more, and nothing is scaled.
  bool is_unscaled_float() const;
};

}  // namespace netlap
