#include "ops/primitives/movement.h"

#include <algorithm>

#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

bool agree_off_axis(const TensorType& a, const TensorType& b, int64_t axis) {
  return a.rank() == b.rank() && reduced_shape(a.shape, {axis}) == reduced_shape(b.shape, {axis});
}

void expect_indices(const TensorType& data, const TensorType& indices, int64_t axis) {
  expect_axis(axis, data);
  if (indices.dtype != DType::I64 || !agree_off_axis(data, indices, axis)) {
    fail("indices must be i64 and match {} on all axes but {}, but are {}", to_string(data), axis,
         to_string(indices));
  }
  if (data.shape[axis] == 0 && indices.count() > 0) {
    fail("every index is out of range for axis {} of {}", axis, to_string(data));
  }
}

}  // namespace

TensorType Copy::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  return inputs[0];
}

TensorType Pad::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  TensorType result{inputs[0].dtype, shape};
  if (std::ranges::any_of(steps, [](int64_t step) { return step < 1; })) {
    fail("padding steps must be positive, but are {}", to_string(steps));
  }
  Slice{starts, steps, inputs[0].shape}.infer({&result, 1});
  return result;
}

std::string Pad::attributes() const { return Slice{starts, steps, shape}.attributes(); }

Layouts Pad::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {{std::nullopt}, {inputs[0].order()}};
}

TensorType Concat::infer(Types inputs) const {
  if (inputs.empty()) fail("there is nothing to concatenate");
  TensorType result = inputs[0];
  expect_axis(axis, result);
  for (const TensorType& input : inputs.subspan(1)) {
    if (input.dtype != result.dtype || !agree_off_axis(input, result, axis)) {
      fail("cannot concatenate {} and {} on axis {}", to_string(inputs[0]), to_string(input), axis);
    }
    result.shape[axis] += input.shape[axis];
    result.count();  // throws before the sum can overflow
  }
  return result;
}

std::string Concat::attributes() const { return fmt::format("axis={}", axis); }

Layouts Concat::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {std::vector<std::optional<Axes>>(inputs.size()), {dominant_order(inputs)}};
}

TensorType Gather::infer(Types inputs) const {
  expect_inputs(inputs, 2);
  expect_indices(inputs[0], inputs[1], axis);
  return {inputs[0].dtype, inputs[1].shape};
}

std::string Gather::attributes() const { return fmt::format("axis={}", axis); }

Layouts Gather::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  // Picking whole pixels, as resizing does, keeps a channels-last tensor so if they fill vectors.
  const int64_t rank = inputs[0].rank();
  const bool picks_pixels = axis > 1 && inputs[0].strides[1] == 1 && inputs[1].strides[1] == 0 &&
                            inputs[0].shape[1] % 4 == 0;
  return {{std::nullopt, std::nullopt}, {picks_pixels ? channels_last(rank) : all_axes(rank)}};
}

TensorType Scatter::infer(Types inputs) const {
  expect_inputs(inputs, 3);
  expect_indices(inputs[0], inputs[1], axis);
  expect_type("updates", inputs[2], {inputs[0].dtype, inputs[1].shape});
  if (combine && !accepts(info_of(*combine).domain, inputs[0].dtype)) {
    fail("cannot scatter {} with {}", to_string(inputs[0]), info_of(*combine).name);
  }
  return inputs[0];
}

std::string Scatter::attributes() const {
  return fmt::format("{} axis={}", combine ? info_of(*combine).name : "replace", axis);
}

TensorType ArgSort::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  expect_axis(axis, inputs[0]);
  return {DType::I64, inputs[0].shape};
}

std::string ArgSort::attributes() const {
  return fmt::format("axis={}{}", axis, descending ? " descending" : "");
}

}  // namespace netlap
