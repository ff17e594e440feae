#include "ops/primitives/quantize.h"

#include "runtime/base/text.h"

namespace netlap {
namespace {

void expect_parameters(Types inputs) {
  expect_inputs(inputs, 3);
  const Shape& shape = inputs[0].shape;
  for (const TensorType& parameter : inputs.subspan(1)) {
    if (parameter.shape.size() != shape.size() ||
        broadcast_shapes(shape, parameter.shape) != shape) {
      fail("{} is no scale or zero point for {}", to_string(parameter), to_string(inputs[0]));
    }
  }
  expect_type("the scale", inputs[1], {DType::F32, inputs[1].shape});
  if (!is_quantized_type(inputs[2].dtype)) fail("{} is not quantised", to_string(inputs[2]));
}

}  // namespace

bool is_quantized_type(DType dtype) {
  return dtype == DType::U8 || dtype == DType::I8 || dtype == DType::F8E4M3;
}

TensorType Quantize::infer(Types inputs) const {
  expect_parameters(inputs);
  expect_float(inputs[0]);
  return {inputs[2].dtype, inputs[0].shape};
}

TensorType Dequantize::infer(Types inputs) const {
  expect_parameters(inputs);
  expect_type("the zero point", inputs[2], {inputs[0].dtype, inputs[2].shape});
  TensorType x{to, inputs[0].shape};
  expect_float(x);
  return x;
}

}  // namespace netlap
