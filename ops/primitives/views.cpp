#include "ops/primitives/views.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/text.h"

namespace netlap {

TensorType Transpose::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  const TensorType& x = inputs[0];
  if (!std::ranges::is_permutation(order, all_axes(x.rank()))) {
    fail("{} is not an order of the axes of {}", to_string(order), to_string(x));
  }
  return {x.dtype, permuted(x.shape, order)};
}

TensorType Reshape::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  if (element_count(shape) != inputs[0].count()) {
    fail("cannot reshape {} to {}", to_string(inputs[0]), to_string(shape));
  }
  return {inputs[0].dtype, shape};
}

TensorType Slice::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  const Shape& from = inputs[0].shape;
  bool fits =
      starts.size() == from.size() && steps.size() == from.size() && shape.size() == from.size();
  for (size_t axis = 0; fits && axis < from.size(); ++axis) {
    const __int128 last = starts[axis] + static_cast<__int128>(shape[axis] - 1) * steps[axis];
    fits = shape[axis] == 0 || (shape[axis] > 0 && steps[axis] != 0 && starts[axis] >= 0 &&
                                starts[axis] < from[axis] && last >= 0 && last < from[axis]);
  }
  if (!fits) fail("the slice {} does not lie within {}", attributes(), to_string(inputs[0]));
  return {inputs[0].dtype, shape};
}

Slice Slice::after(const Slice& first) const {
  Slice both = *this;
  for (size_t i = 0; i < shape.size(); ++i) {
    both.starts[i] = first.starts[i] + starts[i] * first.steps[i];
    both.steps[i] = shape[i] > 1 ? steps[i] * first.steps[i] : 1;
  }
  return both;
}

std::string Slice::attributes() const {
  return fmt::format("starts={} steps={} shape={}", to_string(starts), to_string(steps),
                     to_string(shape));
}

TensorType Broadcast::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  if (!std::ranges::equal(inputs[0].shape, shape,
                          [](int64_t from, int64_t to) { return from == to || from == 1; })) {
    fail("cannot broadcast {} to {}", to_string(inputs[0]), to_string(shape));
  }
  return {inputs[0].dtype, shape};
}

}  // namespace netlap
