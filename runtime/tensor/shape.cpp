#include "runtime/tensor/shape.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/text.h"

namespace netlap {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 56;  // leaves room to multiply by an element's size
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kLimit) {
      fail("shape {} has more than 2^56 elements", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Axes all_axes(int64_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape permuted(const Shape& values, const Axes& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Axes inverse(const Axes& order) {
  Axes result(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
  return result;
}

Shape reduced_shape(Shape shape, const Axes& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (*size != other && other != 1) {
      fail("shapes {} and {} cannot be broadcast together", to_string(a), to_string(b));
    }
    ++size;
  }
  return result;
}

bool advance(Shape& index, const Shape& shape) {
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

std::string to_string(const Shape& shape) { return "[" + join(shape, ",") + "]"; }

std::string to_string(const TensorType& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace netlap
