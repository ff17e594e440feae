#include "models/onnx/shapes.h"

#include <algorithm>

#include "models/onnx/limits.h"
#include "runtime/base/text.h"

namespace netlap::onnx {

int64_t to_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes to_axes(const Axes& axes, int64_t rank) {
  Axes resolved;
  for (const int64_t axis : axes) {
    if (std::ranges::find(resolved, to_axis(axis, rank)) != resolved.end()) {
      fail("axis {} is given twice", axis);
    }
    resolved.push_back(to_axis(axis, rank));
  }
  return resolved;
}

Axes axis_range(int64_t begin, int64_t end) { return part(all_axes(end), begin); }

Shape part(const Shape& shape, int64_t begin, int64_t end) {
  if (end < 0) end = std::ssize(shape);
  if (begin < 0 || begin > end || end > std::ssize(shape)) {
    fail("the shape {} has too few axes", to_string(shape));
  }
  return {shape.begin() + begin, shape.begin() + end};
}

Shape operator+(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape sized(Shape values, int64_t count, std::string_view what) {
  if (std::ssize(values) != count) {
    fail("{} must have {} numbers, but has {}", what, count, values.size());
  }
  return values;
}

int64_t bounded(int64_t value, int64_t least, int64_t most, std::string_view what) {
  if (value < least || value > most) {
    fail("{} must be from {} to {}, but is {}", what, least, most, value);
  }
  return value;
}

void expect_table(const Shape& shape) {
  if (element_count(shape) <= kMostTableElements) return;
  fail("it needs a table of shape {}, but the limit is {} elements", to_string(shape),
       kMostTableElements);
}

Value positions(Builder& b, const Shape& shape, int64_t axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  expect_table(line);
  return b.iota(line, axis);
}

Value along(Builder& b, Value vector, int64_t axis, int64_t rank) {
  Shape line(rank, 1);
  line[to_axis(axis, rank)] = b.type(vector).count();
  return b.reshape(vector, line);
}

Value as_scalar(Builder& b, Value x) {
  if (b.type(x).count() != 1) fail("expected one number, but found {}", to_string(b.type(x)));
  return b.reshape(x, {});
}

Value move_axis(Builder& b, Value x, int64_t from, int64_t to) {
  Axes order = all_axes(b.rank(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return b.transpose(x, order);
}

Value reverse(Builder& b, Value x, int64_t axis) {
  const int64_t size = b.shape(x)[axis];
  return size < 2 ? x : b.slice(x, axis, size - 1, size, -1);
}

Value stack(Builder& b, Values parts, int64_t axis) {
  for (Value& one : parts) one = b.unsqueeze(one, axis);
  return b.concat(parts, axis);
}

Values split_into(Builder& b, Value x, int64_t axis, const Shape& sizes) {
  const int64_t whole = b.shape(x)[axis];
  Values parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > whole - start) break;
    parts.push_back(b.slice(x, axis, size > 0 ? start : 0, size));
    start += size;
  }
  if (parts.size() != sizes.size() || start != whole) {
    fail("the parts {} do not add up to axis {} of {}", to_string(sizes), axis,
         to_string(b.type(x)));
  }
  return parts;
}

Value saturate(Builder& b, Value x, DType dtype) {
  const FiniteRange range = range_of(dtype);
  return b.cast(b.min(b.max(x, range.lowest), range.highest), dtype);
}

Value select(Builder& b, Value x, int64_t axis, int64_t index) {
  return b.squeeze(b.slice(x, axis, index, 1), {axis});
}

}  // namespace netlap::onnx
