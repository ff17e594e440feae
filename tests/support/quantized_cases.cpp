#include "tests/support/quantized_cases.h"

#include <cmath>

#include "graph/candidates/candidate.h"
#include "graph/ir/quantized.h"
#include "runtime/tensor/random.h"

namespace netlap::test {
namespace {

constexpr Format kSigned{DType::I8};
constexpr Format kUnsigned{DType::U8};
constexpr Format kFp8{DType::F8E4M3};
/// A few results lie so near a tie that they round the other way.
constexpr double kRoundedTolerance = 2e-3;
/// Hopper sums FP8 products with about 14 bits, and a result that then rounds the other way is off
/// by 6% or more.
constexpr double kFp8Tolerance = 2e-3;
constexpr double kRoundedFp8Tolerance = 1.5e-2;

Value floats(Builder& b, const Shape& shape, uint64_t seed) {
  return b.constant(random_uniform({DType::F32, shape}, seed));
}

using Tail = std::function<Value(Builder&, Value)>;

Value stored(Builder& /*b*/, Value y) { return y; }

Tail to(Format format, std::optional<Fn> activation = {}) {
  return [=](Builder& b, Value y) {
    return rounded(b, activation ? b.apply(*activation, {y}) : y, format, 3);
  };
}

/// Adds another input, which is quantised if it has a format.
Tail plus_residual(std::optional<Format> format, const Tail& rest) {
  return [=](Builder& b, Value y) {
    Value other = b.input("residual", b.type(b.rank(y) == 4 ? to_channels_last(b, y) : y));
    if (b.rank(y) == 4) other = from_channels_last(b, other);
    if (format) {
      // Stored, as the result of an earlier layer is.
      const Value zero = b.scalar(format->zero, format->dtype);
      const Value scale = b.scalar(1.0 / 127, DType::F32);
      other = dequantize(b, quantize(b, other, scale, zero), scale, zero);
    }
    return rest(b, b.add(y, other));
  };
}

Case convolution(std::string name, const Shape& x, const Shape& w, const Window& window,
                 Format input, const Tail& tail, double tolerance = kRoundedTolerance,
                 Format weights = kSigned) {
  Builder b;
  const Value image = rounded(b, from_channels_last(b, b.input("x", {DType::F32, x})), input);
  const Value filters = quantized_weights(b, w, 0, is_float(input.dtype) ? kFp8 : weights);
  b.set_origin(Origin({"product", "Conv"}));
  Shape channels(w.size(), 1);
  channels[1] = w[0];
  const Value y =
      b.add(b.emit(Conv{window, x.back() / w[1]}, {image, filters}), floats(b, channels, 5));
  b.set_origin({});
  b.output("y", to_channels_last(b, tail(b, y)));
  return {std::move(name), std::move(b).finish(), tolerance};
}

Case linear(std::string name, const Shape& x, int64_t columns, Format input, const Tail& tail,
            double tolerance, Format weights = kSigned) {
  Builder b;
  const Value rows = rounded(b, b.input("x", {DType::F32, x}), input);
  const Value w =
      quantized_weights(b, {x.back(), columns}, 1, is_float(input.dtype) ? kFp8 : weights);
  b.set_origin(Origin({"product", "MatMul"}));
  const Value y = b.add(b.matmul(rows, w), floats(b, {columns}, 5));
  b.set_origin({});
  b.output("y", tail(b, y));
  return {std::move(name), std::move(b).finish(), tolerance};
}

}  // namespace

Value rounded(Builder& b, Value x, Format format, double largest) {
  const Value scale = b.scalar(largest / (is_float(format.dtype) ? 431 : 121), DType::F32);
  const Value zero = b.scalar(format.zero, format.dtype);
  return dequantize(b, quantize(b, x, scale, zero), scale, zero);
}

Value quantized_weights(Builder& b, const Shape& shape, int64_t axis, Format format) {
  Shape channels(shape.size(), 1);
  channels[axis] = shape[axis];
  const double low = format.dtype == DType::U8 ? 0 : -128;
  const int64_t terms = element_count(shape) / shape[axis];
  const double step = 1 / (64 * std::sqrt(static_cast<double>(terms)));
  return dequantize(
      b, b.constant(random_uniform({format.dtype, shape}, b.graph().size(), low, low + 256)),
      b.constant(random_uniform({DType::F32, channels}, 4, step / 2, step)),
      b.scalar(format.zero, format.dtype));
}

std::vector<Case> quantized_cases() {
  const Window same = Window::plain(2, 1);
  const Window halving{{2, 2}, {1, 1}, {1, 0}, {1, 1}};
  const Format offset{DType::I8, -37};
  const Tail in_16_bits = [](Builder& b, Value y) { return b.cast(y, DType::F16); };
  return {
      convolution("3x3", {2, 13, 11, 64}, {80, 64, 3, 3}, same, kUnsigned,
                  to({DType::I8, -128}, Fn::Relu)),
      convolution("padding_of_a_zero_point", {1, 15, 18, 48}, {40, 48, 3, 2}, halving, offset,
                  to(offset)),
      convolution("residual", {3, 12, 13, 128}, {144, 128, 1, 1}, Window::plain(2), kSigned,
                  plus_residual(kUnsigned, to(kUnsigned, Fn::Relu))),
      convolution("rounded_twice", {1, 9, 9, 32}, {128, 32, 1, 1}, Window::plain(2), kUnsigned,
                  [=](Builder& b, Value y) {
                    return plus_residual(offset, to(kUnsigned))(b, to({DType::I8, 11})(b, y));
                  }),
      convolution("sound", {2, 70, 16}, {72, 16, 3}, {{1}, {2}, {2}, {2}}, kFp8, stored,
                  kFp8Tolerance),
      linear("floats", {2, 75, 160}, 200, {DType::U8, 131}, stored, 1e-5),
      linear("weights_with_a_zero_point", {70, 48}, 72, offset, stored, 1e-5, {DType::U8, 119}),
      linear("deep", {130, 1408}, 128, kSigned, in_16_bits, 1e-3),
      linear("float_residual", {70, 64}, 96, kFp8, plus_residual({}, stored), kFp8Tolerance),
      linear("gelu", {140, 192}, 256, kFp8, to(kFp8, Fn::Gelu), kRoundedFp8Tolerance),
  };
}

}  // namespace netlap::test
