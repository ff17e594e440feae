#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tensor/dtype.h"

namespace netlap {

/// Sizes, strides or coordinates, one an axis.
using Shape = std::vector<int64_t>;

/// Axis numbers, never negative.
using Axes = std::vector<int64_t>;

/// Throws if a size is negative or the product passes 2^56.
int64_t element_count(const Shape& shape);

/// 0, 1, ... rank - 1.
Axes all_axes(int64_t rank);

/// `result[i] = values[order[i]]`.
Shape permuted(const Shape& values, const Axes& order);

/// The permutation that undoes `order`.
Axes inverse(const Axes& order);

/// `shape` with size 1 on `axes`.
Shape reduced_shape(Shape shape, const Axes& axes);

/// NumPy's broadcasting rule. Throws if the shapes do not agree.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Steps `index` to the next coordinates in row-major order. False after the last.
bool advance(Shape& index, const Shape& shape);

/// "[8,3,224,224]".
std::string to_string(const Shape& shape);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// "f32[8,3,224,224]".
std::string to_string(const TensorType& type);

}  // namespace netlap
