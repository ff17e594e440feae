#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/pointwise.h"

namespace netlap {

/// The same values in other memory. Layout assignment makes these. One that a pass has made gives
/// a row-major result.
struct Copy {
  static constexpr std::string_view kName = "Copy";
  /// How the reason ends if the copy is for an op that works in place.
  static constexpr std::string_view kForOverwriting = "overwrites its operand";
  std::string reason;

  TensorType infer(Types inputs) const;
  std::string attributes() const { return reason; }
};

/// Zeros of `shape`, with `result[starts + i * steps] = input[i]`: the inverse of a Slice with
/// positive steps.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  Shape starts;
  Shape steps;
  Shape shape;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (data, i64 indices): `result[..., j, ...] = data[..., indices[..., j, ...], ...]`. The two agree
/// in size on all other axes; broadcast the indices to pick whole rows. Negative indices count from
/// the end, and others out of range are a Fault::IndexOutOfRange.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int64_t axis = 0;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (data, i64 indices, updates): `data`, with each update put where Gather would have read it.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  int64_t axis = 0;
  std::optional<Fn> combine;  ///< Add, Mul, Min or Max; without one, the last update wins

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return combine ? Numerics::Accumulates : Numerics::Preserves; }
  Traits traits() const { return {.aliased_input = 0}; }
};

/// The i64 positions that would sort an axis. Stable; NaN counts as the largest value.
struct ArgSort {
  static constexpr std::string_view kName = "ArgSort";
  int64_t axis = 0;
  bool descending = false;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
};

}  // namespace netlap
