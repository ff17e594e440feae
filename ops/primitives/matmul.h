#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/product.h"

namespace netlap {

/// (a [..., M, K], b, epilogue operands) to [..., M, N]. Either b is [K, N] and serves all of a's
/// leading axes, or it is [..., K, N] with the same leading axes as a.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  Epilogue epilogue;
  /// The sums of 16-bit or 8-bit products keep their 32 bits. There is then no epilogue.
  bool wide = false;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return kProductTraits; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// A batch of matrices as BLAS takes them.
struct Matrices {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  bool row_major = true;
  int64_t leading = 0;  ///< the stride between rows if `row_major`, else between columns
  int64_t batch_stride = 0;

  /// Leading axes join the rows if `as_rows`, else the batch. Nothing if the strides do not fit.
  static std::optional<Matrices> of(const View& view, bool as_rows);

  int64_t row_stride() const { return row_major ? leading : 1; }
  int64_t column_stride() const { return row_major ? 1 : leading; }
};

/// A MatMul call as c = a b. A residual has c's layout.
struct GemmProblem : Product {
  Matrices a;
  Matrices b;
  Matrices c;

  /// Nothing if the call is not a MatMul in the layouts that MatMul asks for.
  static std::optional<GemmProblem> of(const Call& call);
};

}  // namespace netlap
