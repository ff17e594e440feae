// The experimental operators of ONNX's first releases, which the old model zoo and the converters
// from Caffe and Core ML use.
#include "models/onnx/contrib/composer.h"
#include "models/onnx/contrib/contrib.h"

namespace netlap::onnx {
namespace {

Items affine(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"alpha", "beta"});
  return results({c[0] * op.number("alpha", 1) + op.number("beta", 0)});
}

Items scale(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"scale"});
  return results({c[0] * op.number("scale", 1)});
}

Items scaled_tanh(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"alpha", "beta"});
  return results({(c[0] * op.number("beta")).apply("Tanh") * op.number("alpha")});
}

Items parametric_softplus(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"alpha", "beta"});
  return results({(c[0] * op.number("beta")).apply("Softplus") * op.number("alpha")});
}

Items thresholded_relu(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"alpha"});
  return results({c[0].apply("ThresholdedRelu", op.attributes())});
}

Items image_scaler(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"bias", "scale"});
  const Expr y = c.ranked(0, 4, 4) * op.number("scale", 1);
  const std::vector<double> bias = op.numbers("bias");
  if (bias.empty()) return results({y});
  if (std::ssize(bias) != y.size(1)) fail("{} channels have {} biases", y.size(1), bias.size());
  return results({y + c.constant(Tensor::of({y.size(1), 1, 1}, bias).cast(y.dtype()))});
}

/// The border is left, top, right and bottom. A "scale" gives the result's height and width.
Items crop(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"border", "scale"});
  const Shape border = sized(op.integers("border"), 4, "border");
  const Shape size = op.find("scale") ? sized(op.integers("scale"), 2, "scale") : Shape();
  for (const int64_t value : border + size) bounded(value, 0, INT32_MAX, "a border or scale");
  Expr y = c.ranked(0, 4, 4);
  for (const int64_t axis : {2, 3}) {
    const int64_t begin = border[3 - axis];
    const Expr end = size.empty()
                         ? y.length(axis) - border[5 - axis]
                         : c.number(static_cast<double>(begin + size[axis - 2]), DType::I64);
    if (holds(less(end, begin)) || holds(less(y.length(axis), end)))
      fail("the crop leaves the image");
    y = y.slice(axis, begin, end);
  }
  return results({y});
}

Items mean_variance_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"across_channels", "normalize_variance"});
  const Axes axes = op.flag("across_channels") ? Axes{0, 1, 2, 3} : Axes{0, 2, 3};
  const Expr x = c.ranked(0, 4, 4);
  const Expr centered = x - x.reduce("ReduceMean", axes, true);
  if (!op.flag("normalize_variance", true)) return results({centered});
  return results({centered / (centered * centered).reduce("ReduceMean", axes, true).apply("Sqrt")});
}

Items dynamic_slice(Builder& b, const Site& op) {
  const Composer c(b, op, 4);
  return results({call("Slice", {c[0], c[1], c[2], c.optional(3)})});
}

/// The shape that the two operators that fill a tensor give it.
Expr filled_shape(const Composer& c) {
  const Site& op = c.site();
  if (!op.has(0)) return c.integers(op.integers("shape", Shape()));
  const Expr given = op.flag("input_as_shape") ? c[0].cast(DType::I64) : c[0].apply("Shape");
  return concat({given, c.integers(op.integers("extra_shape", Shape()))}, 0);
}

Items constant_fill(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"dtype", "extra_shape", "input_as_shape", "shape", "value"});
  const Expr value = c.number(op.number("value", 0), op.dtype("dtype", DType::F32));
  return results({call("Expand", {value, filled_shape(c)})});
}

Items given_tensor_fill(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"extra_shape", "input_as_shape", "shape", "values"});
  const std::vector<double> values = op.numbers("values");
  const Expr flat = c.constant(Tensor::of({std::ssize(values)}, values).cast(DType::F32));
  return results({call("Reshape", {flat, filled_shape(c)})});
}

}  // namespace

Operators experimental_operators() {
  return {composed("Affine", affine),
          composed("ConstantFill", constant_fill, {0}),
          composed("Crop", crop),
          composed("DynamicSlice", dynamic_slice),
          composed("GivenTensorFill", given_tensor_fill, {0}),
          composed("ImageScaler", image_scaler),
          composed("MeanVarianceNormalization", mean_variance_normalization),
          composed("ParametricSoftplus", parametric_softplus),
          composed("Scale", scale),
          composed("ScaledTanh", scaled_tanh),
          composed("ThresholdedRelu", thresholded_relu)};
}

}  // namespace netlap::onnx
