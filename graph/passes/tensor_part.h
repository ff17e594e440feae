#pragma once

#include <optional>

#include "ops/primitives/views.h"

namespace netlap {

/// The elements `starts + i * steps` of a tensor, for each index i of `shape`. The steps are
/// positive, and 1 along an axis of size 1.
struct TensorPart {
  Shape starts;
  Shape steps;
  Shape shape;

  static TensorPart whole(const Shape& shape);

  /// The smallest part that holds both.
  TensorPart united(const TensorPart& other) const;
  /// With all that a tensor of the shape `tensor` has along `axes`.
  TensorPart whole_along(const Axes& axes, const Shape& tensor) const;
  /// The same elements of the operand of `slice`, whose steps are positive.
  TensorPart before(const Slice& slice) const;
  TensorPart transposed(const Axes& order) const;
  /// The same elements once the tensor has another shape. Nothing if they are no part of it.
  std::optional<TensorPart> reshaped(const Shape& from, const Shape& to) const;
  /// What takes these elements out of `outer`, which holds them.
  Slice out_of(const TensorPart& outer) const;
};

}  // namespace netlap
