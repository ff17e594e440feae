#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/pointwise.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// The scalar that `combine` (Add, Mul, Min or Max) leaves every value of `dtype` unchanged with.
Tensor identity_of(Fn combine, DType dtype);

/// Folds `axes` to size 1 with Add, Mul, Min or Max. 16-bit floats accumulate in FP32.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  Fn combine = Fn::Add;
  Axes axes;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// The inclusive running sum (Add) or product (Mul) along an axis.
struct Scan {
  static constexpr std::string_view kName = "Scan";
  Fn combine = Fn::Add;
  int64_t axis = 0;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Accumulates; }
};

}  // namespace netlap
