#include "runtime/tensor/view.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace netlap {

View View::dense(const TensorType& type, const Axes& order) {
  View view{type.dtype, type.shape, Shape(type.shape.size())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    view.strides[*axis] = type.shape[*axis] == 1 ? 0 : stride;
    stride *= type.shape[*axis];
  }
  return view;
}

View View::row_major(const TensorType& type) { return dense(type, all_axes(type.rank())); }

int64_t View::distinct_bytes() const {
  int64_t bytes = count() == 0 ? 0 : size_of(dtype);
  for (int64_t axis = 0; axis < rank(); ++axis) bytes *= strides[axis] == 0 ? 1 : shape[axis];
  return bytes;
}

int64_t View::first() const {
  int64_t lowest = offset;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (strides[axis] < 0) lowest += strides[axis] * (shape[axis] - 1);
  }
  return lowest;
}

int64_t View::end() const {
  if (count() == 0) return first();
  int64_t highest = offset;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (strides[axis] > 0) highest += strides[axis] * (shape[axis] - 1);
  }
  return highest + 1;
}

int64_t View::alignment() const { return std::gcd(offset * size_of(dtype), kBufferAlignment); }

int64_t View::distance(const Shape& index) const {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

Axes View::order() const {
  Axes order = all_axes(rank());
  Axes moving = order;
  std::erase_if(moving, [&](int64_t axis) { return strides[axis] == 0; });
  std::ranges::stable_sort(
      moving, [&](int64_t a, int64_t b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  auto next = moving.begin();
  for (int64_t& axis : order) {
    if (strides[axis] != 0) axis = *next++;
  }
  return order;
}

bool View::is_dense(const Axes& order) const { return strides == dense(type(), order).strides; }

View View::transposed(const Axes& order) const {
  return {dtype, permuted(shape, order), permuted(strides, order), offset};
}

View View::sliced(const Shape& starts, const Shape& steps, const Shape& sizes) const {
  View view{dtype, sizes, strides, offset + distance(starts)};
  for (int64_t axis = 0; axis < rank(); ++axis) {
    view.strides[axis] = sizes[axis] == 1 ? 0 : strides[axis] * steps[axis];
  }
  return view;
}

View View::broadcast(const Shape& to) const { return {dtype, to, strides, offset}; }

std::optional<View> View::reshaped(const Shape& to) const {
  if (count() == 0) return row_major({dtype, to});
  View view{dtype, to, Shape(to.size()), offset};
  // From the innermost axis out, `left` elements at `stride` are yet to be given to new axes.
  int64_t left = 1;
  int64_t stride = 0;
  int64_t source = rank();
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    while (left % to[axis] != 0) {
      if (--source < 0) return std::nullopt;
      if (shape[source] == 1) continue;
      if (left == 1) stride = strides[source];
      if (strides[source] != stride * left) return std::nullopt;
      left *= shape[source];
    }
    view.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return view;
}

Axes channels_last(int64_t rank) {
  Axes order = all_axes(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::string layout_name(const View& view) {
  if (view.is_dense(all_axes(view.rank()))) return "row-major";
  if (view.is_dense(channels_last(view.rank()))) return "channels-last";
  if (view.is_dense()) return "order " + to_string(view.order());
  return "strides " + to_string(view.strides);
}

std::string to_string(const View& view) {
  const std::string type = to_string(view.type());
  return view.is_dense(all_axes(view.rank())) ? type : type + " " + layout_name(view);
}

}  // namespace netlap
