// The gradients of convolutions and matrix products. The weight's follows the data's at once, while
// the gradient that both read is still in the cache, and so that its memory is soon free.
#include <cmath>
#include <numbers>

#include "graph/autodiff/rules.h"
#include "graph/passes/conv_norm.h"
#include "graph/passes/match.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// The gradient of the sum that the activation is applied to; null if there is no rule for it.
Value before_activation(const Epilogue& epilogue, const Backward& at) {
  if (!epilogue.activation) return at.dy();
  return epilogue.activation == Fn::Relu ? where_positive(at.b, at.y(), at.dy()) : Value{};
}

void add_epilogue_gradients(Builder& b, const Epilogue& epilogue, int64_t channel_axis, Value dy,
                            Values& gradients) {
  if (epilogue.bias) {
    Axes others = all_axes(b.rank(dy));
    std::erase(others, channel_axis);
    gradients.push_back(b.reshape(b.sum(b.widen(dy), others), {b.shape(dy)[channel_axis]}));
  }
  if (epilogue.residual) gradients.push_back(dy);
}

std::optional<Values> conv_gradients(const Conv& op, const Backward& at) {
  Builder& b = at.b;
  const Value dy = before_activation(op.epilogue, at);
  if (!dy) return std::nullopt;
  Values gradients = {b.emit(ConvGradInput{op.window, op.groups, b.shape(at.x())}, {dy, at.x(1)}),
                      b.emit(ConvGradWeight{op.window, op.groups, b.shape(at.x(1))}, {at.x(), dy})};
  add_epilogue_gradients(b, op.epilogue, 1, dy, gradients);
  return gradients;
}

/// The convolution's result y has the gradient `factor g + slope y + shift`, with three numbers a
/// channel. Since y = x w', its products with x and w need neither y nor that gradient in memory.
Values conv_norm_gradients(const ConvNorm& op, const Backward& at) {
  Builder& b = at.b;
  const Value x = at.x();
  const Value g = at.dy();
  const ConvMoments m(b, x, at.x(1), op.blocks);
  const auto column = [&](Value v) { return b.reshape(v, b.shape(m.mean)); };
  const auto along_channels = [&](Value v) {
    Shape shape(b.rank(x), 1);
    shape[1] = b.type(v).count();
    return b.reshape(v, shape);
  };
  const Value total = column(b.sum(b.widen(g), op.norm(b.rank(x)).axes));
  const Value crossed = channel_products(b, g, x, op.blocks);
  const Value inverse = b.div(1.0, b.sqrt(b.add(m.variance, op.epsilon)));
  const Value factor = b.mul(column(at.x(2)), inverse);
  const Value dscale = b.mul(b.sub(b.sum(b.mul(crossed, m.w), {1}), b.mul(total, m.mean)), inverse);
  const Value slope =
      b.div(b.sub(b.mul(column(at.dy(2)), 2.0), b.mul(b.mul(factor, inverse), dscale)), m.count);
  const Value shift =
      b.sub(b.div(b.sub(column(at.dy(1)), b.mul(factor, total)), m.count), b.mul(slope, m.mean));
  const Value dw =
      b.add(b.add(b.mul(factor, crossed), b.mul(slope, m.w_products)), b.mul(shift, m.x_sums));

  // dx is the sum of two 16-bit convolutions, one from y and one from g. The one from y is smaller
  // by about `gain`, so it is scaled up by that much to keep it from underflowing. Added to a value
  // that is exactly representable in 16 bits, it would be rounded away. So the one from g is
  // computed divided by an irrational number, and multiplied back in FP32 just before the sum.
  const double gain = std::sqrt(m.count);
  constexpr double kDither = std::numbers::phi;
  const Window window = Window::plain(b.rank(x) - 2);
  const auto narrow = [&](Value v) { return b.cast(v, b.dtype(x)); };
  Shape square = b.shape(at.x(1));
  square[0] = square[1];
  const Value mixing =
      b.matmul(b.swap_axes(narrow(m.w), 0, 1), narrow(b.mul(b.mul(slope, gain), m.w)));
  const Value through_y = b.emit(Conv{window}, {x, b.reshape(mixing, square)});
  const Value scaled = narrow(b.mul(b.div(factor, kDither), m.w));
  const Value through_g =
      b.emit(ConvGradInput{window, 1, b.shape(x)}, {g, b.reshape(scaled, b.shape(at.x(1)))});
  // The third term, `shift w`, cancels the mean of the other two, so it must be computed from the
  // same rounded matrices as they are.
  const Value mean_through_y = b.sum(b.mul(b.widen(mixing), m.x_sums), {1});
  const Value from_filters = b.sum(
      b.sub(b.mul(column(at.dy(1)), m.w), b.mul(b.mul(total, kDither), b.widen(scaled))), {0});
  const Value offset =
      b.div(b.sub(along_channels(from_filters), b.mul(along_channels(mean_through_y), 1 / gain)),
            m.count);
  const Value dx =
      b.add(b.mul(b.widen(through_g), kDither), b.add(b.mul(b.widen(through_y), 1 / gain), offset));
  return {dx, b.reshape(dw, b.shape(at.x(1))), along_channels(dscale), along_channels(total)};
}

Values transposed_conv_gradients(const ConvGradInput& op, const Backward& at) {
  Builder& b = at.b;
  return {b.emit(Conv{op.window, op.groups}, {at.dy(), at.x(1)}),
          b.emit(ConvGradWeight{op.window, op.groups, b.shape(at.x(1))}, {at.dy(), at.x()})};
}

Value transposed(Builder& b, Value x) { return b.swap_axes(x, b.rank(x) - 2, b.rank(x) - 1); }

/// `left right` as the gradient of `operand`. If that is a transposed matrix, or a cast of one, the
/// product is formed transposed too, so that it lies in memory as the matrix itself does.
Value product_like(Builder& b, Value operand, Value left, Value right) {
  if (const Node* cast = applying(b, Fn::Cast, operand)) operand = cast->input(0);
  const auto* view = b.producer(operand).as<Transpose>();
  if (view == nullptr || view->order[b.rank(operand) - 2] != b.rank(operand) - 1) {
    return b.emit(MatMul{}, {left, right});
  }
  return transposed(b, b.emit(MatMul{}, {transposed(b, right), transposed(b, left)}));
}

std::optional<Values> matmul_gradients(const MatMul& op, const Backward& at) {
  Builder& b = at.b;
  const Value dy = before_activation(op.epilogue, at);
  if (!dy) return std::nullopt;
  // A plain matrix on the right serves all leading axes, which then count as rows.
  const auto as_rows = [&](Value x) {
    const int64_t columns = b.shape(x).back();
    return b.rank(at.x(1)) > 2 ? x : b.reshape(x, {b.type(x).count() / columns, columns});
  };
  const Value left = as_rows(at.x());
  Values gradients = {
      b.reshape(product_like(b, left, as_rows(dy), transposed(b, at.x(1))), b.shape(at.x())),
      product_like(b, at.x(1), transposed(b, left), as_rows(dy))};
  add_epilogue_gradients(b, op.epilogue, b.rank(dy) - 1, dy, gradients);
  return gradients;
}

}  // namespace

std::optional<Values> product_gradients(const Backward& at) {
  if (const auto* op = at.node.as<Conv>()) return conv_gradients(*op, at);
  if (const auto* op = at.node.as<ConvNorm>()) return conv_norm_gradients(*op, at);
  if (const auto* op = at.node.as<ConvGradInput>()) return transposed_conv_gradients(*op, at);
  if (const auto* op = at.node.as<MatMul>()) return matmul_gradients(*op, at);
  return std::nullopt;
}

}  // namespace netlap
