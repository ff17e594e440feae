#include "models/onnx/interpolation.h"

#include "models/onnx/shapes.h"
#include "ops/primitives/movement.h"

namespace netlap::onnx {

Value cubic_weight(Builder& b, Value distance, double a) {
  const auto horner = [&](std::initializer_list<double> coefficients) {
    Value sum = b.scalar(0, b.dtype(distance));
    for (const double coefficient : coefficients) sum = b.add(b.mul(sum, distance), coefficient);
    return sum;
  };
  const Value far = b.where(b.less(distance, 2.0), horner({a, -5 * a, 8 * a, -4 * a}), 0.0);
  return b.where(b.less_equal(distance, 1.0), horner({a + 2, -(a + 3), 0, 1}), far);
}

std::vector<Tap> linear_taps(Builder& b, Value position) {
  const Value low = b.apply(Fn::Floor, {position});
  const Value fraction = b.sub(position, low);
  return {{low, b.sub(1.0, fraction)}, {b.add(low, 1.0), fraction}};
}

Value interpolate(Builder& b, Value image, const std::vector<std::vector<Tap>>& axes) {
  const Shape& shape = b.shape(image);
  // Here a tap's position is an i64 that counts through all the axes so far.
  std::vector<Tap> corners = {{b.scalar(0, DType::I64), b.scalar(1, b.dtype(axes[0][0].weight))}};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const auto size = static_cast<double>(shape[axis + 2]);
    std::vector<Tap> longer;
    for (const Tap& tap : axes[axis]) {
      const Value inside =
          b.apply(Fn::And, {b.less_equal(0.0, tap.position), b.less(tap.position, size)});
      const Value index = b.cast(b.where(inside, tap.position, 0.0), DType::I64);
      for (const Tap& corner : corners) {
        longer.push_back({b.add(b.mul(corner.position, size), index),
                          b.mul(corner.weight, b.where(inside, tap.weight, 0.0))});
      }
    }
    corners = std::move(longer);
  }
  const Value flat = b.reshape(image, {shape[0], shape[1], element_count(part(shape, 2))});
  Value sum = b.scalar(0, b.dtype(corners[0].weight));
  for (const Tap& corner : corners) {
    const Value at =
        b.broadcast(corner.position, {shape[0], shape[1], b.shape(corner.position)[2]});
    sum = b.add(sum, b.mul(b.cast(b.emit(Gather{2}, {flat, at}), b.dtype(sum)), corner.weight));
  }
  return b.cast(sum, b.dtype(image));
}

}  // namespace netlap::onnx
