// The gradients of convolutions and matrix products. The weight's follows the data's at once, while
// the gradient that both read is still in the cache, and so that its memory is soon free.
#include "graph/autodiff/rules.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/views.h"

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

Values transposed_conv_gradients(const ConvGradInput& op, const Backward& at) {
  Builder& b = at.b;
  return {b.emit(Conv{op.window, op.groups}, {at.dy(), at.x(1)}),
          b.emit(ConvGradWeight{op.window, op.groups, b.shape(at.x(1))}, {at.dy(), at.x()})};
}

Value transposed(Builder& b, Value x) { return b.swap_axes(x, b.rank(x) - 2, b.rank(x) - 1); }

/// `left right` as the gradient of `operand`. If that is a transposed matrix, the product is formed
/// transposed too, so that it lies in memory as the matrix itself does and needs no copy.
Value product_like(Builder& b, Value operand, Value left, Value right) {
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
  if (const auto* op = at.node.as<ConvGradInput>()) return transposed_conv_gradients(*op, at);
  if (const auto* op = at.node.as<MatMul>()) return matmul_gradients(*op, at);
  return std::nullopt;
}

}  // namespace netlap
