#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/product.h"
#include "ops/primitives/window.h"

namespace netlap {

// x is [N, C, spatial...], w is [K, C / groups, taps...] and y is [N, K, positions...]. All three
// run channels-last.

/// (x, w, epilogue operands) to y. The operands are floats of one type, or have 8 bits.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  int64_t groups = 1;
  Epilogue epilogue;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return kProductTraits; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (dy, w) to dx. Also the transposed convolution.
struct ConvGradInput {
  static constexpr std::string_view kName = "ConvGradInput";
  Window window;
  int64_t groups = 1;
  Shape shape;  ///< of x

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return kProductTraits; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (x, dy) to dw.
struct ConvGradWeight {
  static constexpr std::string_view kName = "ConvGradWeight";
  Window window;
  int64_t groups = 1;
  Shape shape;  ///< of w

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return kProductTraits; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// Whether it is one of the three.
bool is_convolution(const Op& op);

/// A call of any of the three, with its operands named by their part in the forward convolution.
struct ConvProblem : Product {
  enum class Result : uint8_t { Y, X, W };

  Result result = Result::Y;  ///< which one is computed, from the other two
  Window window;
  int64_t groups = 1;
  View x;
  View w;
  View y;

  /// Nothing if the call is not a convolution.
  static std::optional<ConvProblem> of(const Call& call);
};

}  // namespace netlap
