#include "ops/primitives/suppression.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

std::vector<TensorType> NonMaxSuppression::infer(Types inputs) const {
  expect_inputs(inputs, 2);
  const Shape& shape = inputs[1].shape;
  if (shape.size() != 3 || inputs[1].dtype != DType::F32) {
    fail("the scores must be f32 [images, classes, boxes], but are {}", to_string(inputs[1]));
  }
  expect_type("the boxes", inputs[0], {DType::F32, {shape[0], shape[2], 4}});
  const int64_t rows = element_count({shape[0], shape[1], std::clamp<int64_t>(most, 0, shape[2])});
  return {{DType::I64, {rows, 3}}, {DType::I64, {}}};
}

std::string NonMaxSuppression::attributes() const {
  return fmt::format("most={} overlap<={} score>{}{}", most, most_overlap, score_to_beat,
                     centered ? " centered" : "");
}

Layouts NonMaxSuppression::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {{unless_dense(inputs[0], all_axes(3)), unless_dense(inputs[1], all_axes(3))},
          {all_axes(2), {}}};
}

}  // namespace netlap
