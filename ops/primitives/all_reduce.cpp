#include "ops/primitives/all_reduce.h"

#include "runtime/base/text.h"

namespace netlap {

TensorType AllReduce::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  expect_float(inputs[0]);
  if (inputs[0].rank() != 1) fail("expected a vector, found {}", to_string(inputs[0]));
  return inputs[0];
}

std::string AllReduce::attributes() const { return fmt::format("sum ranks={}", ranks); }

Layouts AllReduce::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {{unless_dense(inputs[0], {0})}, {{0}}};
}

}  // namespace netlap
