#pragma once

#include <string_view>

#include "graph/ir/builder.h"

// The arithmetic on axes and shapes that operators share. A bad argument throws an InputError.
namespace netlap::onnx {

/// Counts a negative axis from the end.
int64_t to_axis(int64_t axis, int64_t rank);
/// The same for several, which must differ. Their order stays.
Axes to_axes(const Axes& axes, int64_t rank);
/// `begin`, ... `end` - 1.
Axes axis_range(int64_t begin, int64_t end);

/// The sizes from axis `begin` up to `end`, or up to the last.
Shape part(const Shape& shape, int64_t begin, int64_t end = -1);
Shape operator+(Shape front, const Shape& back);

/// `values`, which must be `count` many.
Shape sized(Shape values, int64_t count, std::string_view what);
/// `value`, which must lie from `least` to `most`.
int64_t bounded(int64_t value, int64_t least, int64_t most, std::string_view what);
/// Throws if a table of this shape would be too large to compute while importing.
void expect_table(const Shape& shape);

/// i64 of shape's rank, of size 1 but on `axis`, along which it counts.
Value positions(Builder& b, const Shape& shape, int64_t axis);
/// A vector, or a single number, laid along `axis` of a tensor of this rank.
Value along(Builder& b, Value vector, int64_t axis, int64_t rank);
/// The one element of `x`, with no axes.
Value as_scalar(Builder& b, Value x);
/// Moves one axis, and keeps the others in order.
Value move_axis(Builder& b, Value x, int64_t from, int64_t to);
Value reverse(Builder& b, Value x, int64_t axis);
/// Joins tensors along a new axis.
Value stack(Builder& b, Values parts, int64_t axis);
/// Consecutive parts of these sizes, which must add up to that of the axis.
Values split_into(Builder& b, Value x, int64_t axis, const Shape& sizes);
/// Casts floats to an integer type, with those beyond its range at its ends.
Value saturate(Builder& b, Value x, DType dtype);
/// Position `index` of an axis, without that axis.
Value select(Builder& b, Value x, int64_t axis, int64_t index);

}  // namespace netlap::onnx
