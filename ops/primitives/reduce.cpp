#include "ops/primitives/reduce.h"

#include <cmath>
#include <limits>

#include "runtime/base/text.h"

namespace netlap {
namespace {

void expect_combiner(Fn combine, const TensorType& type) {
  if (!accepts(info_of(combine).domain, type.dtype)) {
    fail("cannot reduce {} with {}", to_string(type), info_of(combine).name);
  }
}

}  // namespace

Tensor identity_of(Fn combine, DType dtype) {
  if (combine == Fn::Add || combine == Fn::Mul) {
    return Tensor::full({dtype, {}}, combine == Fn::Mul ? 1 : 0);
  }
  return dispatch(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      return Tensor::of<T>({}, {combine == Fn::Max ? Limits::min() : Limits::max()});
    } else {
      return Tensor::full({dtype, {}}, combine == Fn::Max ? -HUGE_VAL : HUGE_VAL);
    }
  });
}

TensorType Reduce::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  expect_axes(axes, inputs[0]);
  expect_combiner(combine, inputs[0]);
  return {inputs[0].dtype, reduced_shape(inputs[0].shape, axes)};
}

std::string Reduce::attributes() const {
  return fmt::format("{} axes={}", info_of(combine).name, to_string(axes));
}

Numerics Reduce::numerics() const {
  return combine == Fn::Min || combine == Fn::Max ? Numerics::Preserves : Numerics::Accumulates;
}

Layouts Reduce::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {{std::nullopt}, {inputs[0].order()}};
}

TensorType Scan::infer(Types inputs) const {
  expect_inputs(inputs, 1);
  expect_axis(axis, inputs[0]);
  expect_combiner(combine, inputs[0]);
  return inputs[0];
}

std::string Scan::attributes() const {
  return fmt::format("{} axis={}", info_of(combine).name, axis);
}

}  // namespace netlap
