#include "ops/norm.h"

#include "ops/views.h"
#include "runtime/text.h"

namespace netlap {

std::vector<TensorType> Norm::infer(Types inputs) const {
  expect_inputs(inputs, 3);
  const TensorType& x = inputs[0];
  expect_float(x);
  expect_axes(axes, x);
  const TensorType wide{widened(x.dtype), x.shape};
  expect_type("the broadcast scale", Broadcast{x.shape}.infer(inputs.subspan(1, 1)), wide);
  expect_type("the broadcast bias", Broadcast{x.shape}.infer(inputs.subspan(2, 1)), wide);
  const TensorType statistic{wide.dtype, reduced_shape(x.shape, axes)};
  return {x, statistic, statistic};
}

std::string Norm::attributes() const {
  return fmt::format("axes={} epsilon={}{}", to_string(axes), epsilon, centered ? "" : " rms");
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
