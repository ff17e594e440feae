#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/window.h"

namespace netlap {

/// Pools [N, C, spatial...]. Max ignores padding. Average counts padding as zeros, so it always
/// divides by the number of taps.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  enum class Kind : uint8_t { Max, Average };

  Kind kind = Kind::Max;
  Shape kernel;
  Window window;
  /// Max only: a second output holds the first tap that had the maximum, counted row-major inside
  /// the window. It is u8 for up to 256 taps, else i32.
  bool with_taps = false;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (dy) for Average, (dy, taps) for Max, to dx.
struct PoolGrad {
  static constexpr std::string_view kName = "PoolGrad";
  Pool pool;
  Shape shape;  ///< of x

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

}  // namespace netlap
