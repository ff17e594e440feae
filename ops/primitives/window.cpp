#include "ops/primitives/window.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

Window Window::plain(int64_t spatial_rank, int64_t pad) {
  const Shape ones(spatial_rank, 1);
  return {ones, ones, Shape(spatial_rank, pad), Shape(spatial_rank, pad)};
}

bool Window::is_padded() const { return pad_before != Shape(rank()) || pad_after != Shape(rank()); }

Shape Window::output_shape(const Shape& input, const Shape& kernel) const {
  if (rank() == 0 || std::ssize(input) != rank() + 2) {
    fail("a window over {} axes needs an input of rank {}, but its shape is {}", rank(), rank() + 2,
         to_string(input));
  }
  const auto expect = [&](std::string_view name, const Shape& values, int64_t least) {
    const auto in_range = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
    if (std::ssize(values) == rank() && std::ranges::all_of(values, in_range)) return;
    fail("{} must be {} numbers from {} to 2^31, but are {}", name, rank(), least,
         to_string(values));
  };
  expect("kernel sizes", kernel, 1);
  expect("strides", strides, 1);
  expect("dilations", dilations, 1);
  expect("pads", pad_before, 0);
  expect("pads", pad_after, 0);
  Shape output = input;
  for (int64_t i = 0; i < rank(); ++i) {
    const int64_t reach = (kernel[i] - 1) * dilations[i] + 1;
    const int64_t padded = input[i + 2] + pad_before[i] + pad_after[i];
    if (padded < reach) {
      fail("the kernel {}{} is larger than the input {}", to_string(kernel), to_string(*this),
           to_string(input));
    }
    output[i + 2] = (padded - reach) / strides[i] + 1;
  }
  return output;
}

std::string to_string(const Window& window) {
  const Shape ones(window.rank(), 1);
  std::string text;
  if (window.strides != ones) text += " strides=" + to_string(window.strides);
  if (window.dilations != ones) text += " dilations=" + to_string(window.dilations);
  if (window.is_padded()) text += " pads=" + to_string(window.pad_before);
  if (window.pad_after != window.pad_before) text += "," + to_string(window.pad_after);
  return text;
}

Shape spatial(const Shape& shape) {
  return {shape.begin() + std::min<int64_t>(std::ssize(shape), 2), shape.end()};
}

}  // namespace netlap
