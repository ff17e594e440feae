#include "ops/primitives/norm.h"

#include "ops/primitives/conv.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {

std::vector<TensorType> Norm::infer(Types inputs) const {
  expect_inputs(inputs, 3);
  const TensorType& x = inputs[0];
  expect_float(x);
  expect_axes(axes, x);
  if (group != 1 && (group < 1 || x.rank() < 2 || x.shape[1] % group != 0)) {
    fail("{} has no groups of {} channels", to_string(x), group);
  }
  const TensorType wide{widened(x.dtype), x.shape};
  expect_type("the broadcast scale", Broadcast{x.shape}.infer(inputs.subspan(1, 1)), wide);
  expect_type("the broadcast bias", Broadcast{x.shape}.infer(inputs.subspan(2, 1)), wide);
  const TensorType statistic{wide.dtype, reduced_shape(x.shape, axes)};
  return {x, statistic, statistic};
}

std::string Norm::attributes() const {
  return fmt::format("axes={} epsilon={}{}{}", to_string(axes), epsilon, centered ? "" : " rms",
                     group > 1 ? fmt::format(" group={}", group) : "");
}

Norm ConvNorm::norm(int64_t rank) const {
  Axes axes = all_axes(rank);
  std::erase(axes, 1);
  return {axes, epsilon};
}

std::vector<TensorType> ConvNorm::infer(Types inputs) const {
  expect_inputs(inputs, 4);
  const int64_t rank = inputs[0].rank();
  const TensorType y = Conv{Window::plain(std::max<int64_t>(rank - 2, 0))}.infer(inputs.first(2));
  if (element_count(spatial(inputs[1].shape)) != 1) {
    fail("the filter must have one tap, but is {}", to_string(inputs[1]));
  }
  std::vector<TensorType> results = norm(rank).infer(std::vector{y, inputs[2], inputs[3]});
  expect_type("the scale", inputs[2], results[1]);
  return results;
}

std::string ConvNorm::attributes() const {
  return fmt::format("epsilon={} blocks={}", epsilon, blocks);
}

TensorType Softmax::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  expect_float(inputs[0]);
  expect_axis(axis, inputs[0]);
  return inputs[0];
}

std::string Softmax::attributes() const {
  return fmt::format("axis={}{}", axis, log ? " log" : "");
}

}  // namespace netlap
