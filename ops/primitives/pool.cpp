#include "ops/primitives/pool.h"

#include "runtime/base/text.h"

namespace netlap {

std::vector<TensorType> Pool::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  if (kind == Kind::Average) expect_float(inputs[0]);
  const Shape shape = window.output_shape(inputs[0].shape, kernel);
  std::vector<TensorType> outputs = {{inputs[0].dtype, shape}};
  if (with_taps) outputs.push_back({element_count(kernel) <= 256 ? DType::U8 : DType::I32, shape});
  return outputs;
}

std::string Pool::attributes() const {
  return fmt::format("{} {}{}{}", kind == Kind::Max ? "max" : "average", to_string(kernel),
                     to_string(window), with_taps ? " +taps" : "");
}

Layouts Pool::layouts(std::span<const View> inputs, Types outputs) const {
  return {{std::nullopt}, std::vector<Axes>(outputs.size(), inputs[0].order())};
}

TensorType PoolGrad::infer(Types inputs) const {
  const bool is_max = pool.kind == Pool::Kind::Max;
  expect_inputs(inputs, is_max ? 2 : 1);
  expect_float(inputs[0]);
  TensorType x{inputs[0].dtype, shape};
  Pool forward = pool;
  forward.with_taps = is_max;
  const std::vector<TensorType> expected = forward.infer({&x, 1});
  expect_type("the output's gradient", inputs[0], expected[0]);
  if (is_max) expect_type("the taps", inputs[1], expected[1]);
  return x;
}

std::string PoolGrad::attributes() const { return pool.attributes() + " x=" + to_string(shape); }

Layouts PoolGrad::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {std::vector<std::optional<Axes>>(inputs.size()), {inputs.back().order()}};
}

}  // namespace netlap
