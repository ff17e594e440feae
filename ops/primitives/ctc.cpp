#include "ops/primitives/ctc.h"

#include "runtime/base/text.h"

namespace netlap {

std::vector<TensorType> CtcLoss::infer(Types inputs) const {
  expect_inputs(inputs, 4);
  const TensorType& scores = inputs[0];
  expect_float(scores);
  if (scores.rank() != 3 || is_16_bit_float(scores.dtype) || inputs[1].rank() != 2) {
    fail("CTC needs f32 or f64 [batch, frames, classes] and [batch, labels], found {} and {}",
         to_string(scores), to_string(inputs[1]));
  }
  if (blank < 0 || blank >= scores.shape[2]) {
    fail("the blank is class {}, but there are {} classes", blank, scores.shape[2]);
  }
  const int64_t batch = scores.shape[0];
  expect_type("the labels", inputs[1], {DType::I64, {batch, inputs[1].shape[1]}});
  expect_type("the frame counts", inputs[2], {DType::I64, {batch}});
  expect_type("the label counts", inputs[3], {DType::I64, {batch}});
  return {{scores.dtype, {batch}}, scores};
}

std::string CtcLoss::attributes() const { return fmt::format("blank={}", blank); }

Layouts CtcLoss::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  Layouts layouts{{}, {all_axes(1), all_axes(3)}};
  for (const View& view : inputs) {
    layouts.copies.push_back(unless_dense(view, all_axes(view.rank())));
  }
  return layouts;
}

}  // namespace netlap
