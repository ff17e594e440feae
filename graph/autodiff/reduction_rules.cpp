// The gradients of the ops that combine many elements into one, all in the widened type.
#include <cmath>

#include "graph/autodiff/rules.h"
#include "graph/passes/group_norms.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"

namespace netlap {
namespace {

/// 1 where `x` is zero, and else 0.
Value zeros_of(Builder& b, Value x) { return b.cast(b.equal(x, 0.0), b.dtype(x)); }

/// `x` with ones for zeros, so that a product can be divided by it.
Value without_zeros(Builder& b, Value x) { return b.add(x, zeros_of(b, x)); }

/// The product of the factors other than `x`, given that of the nonzero ones and the zeros' count.
Value other_factors(Builder& b, Value x, Value product, Value zeros) {
  return b.where(b.equal(zeros, zeros_of(b, x)), b.div(product, without_zeros(b, x)), 0.0);
}

/// 1 where `x` is the extreme `y`, and else 0. Inside a fused kernel a 16-bit value may not have
/// been rounded yet, so both are rounded first; the `max` keeps that cast from being dropped.
Value matches(Builder& b, Value x, Value y) {
  const DType dtype = b.dtype(x);
  const auto rounded = [&](Value v) {
    return is_16_bit_float(dtype) ? b.cast(b.max(b.widen(v), -HUGE_VAL), dtype) : v;
  };
  return b.cast(b.equal(rounded(x), rounded(y)), widened(dtype));
}

Value reduce_gradient(const Reduce& op, const Backward& at) {
  Builder& b = at.b;
  if (op.combine == Fn::Add) return b.broadcast(at.dy(), b.shape(at.x()));
  const Value dy = b.widen(at.dy());
  if (op.combine == Fn::Mul) {
    const Value x = b.widen(at.x());
    const Value product = b.emit(op, {without_zeros(b, x)});
    return b.mul(dy, other_factors(b, x, product, b.sum(zeros_of(b, x), op.axes)));
  }
  const Value winners = matches(b, at.x(), at.y());
  return b.mul(winners, b.div(dy, b.max(b.sum(winners, op.axes), 1.0)));
}

Value scan_gradient(const Scan& op, const Backward& at) {
  Builder& b = at.b;
  const Scan running_sum{Fn::Add, op.axis};
  const auto sum_from_here = [&](Value v) {
    return flipped(b, b.emit(running_sum, {flipped(b, v, op.axis)}), op.axis);
  };
  const Value dy = b.widen(at.dy());
  if (op.combine == Fn::Add) return sum_from_here(dy);
  // Dividing by x serves up to the first zero. That one needs the products without it, and the
  // elements after it have no effect.
  const Value x = b.widen(at.x());
  const Value zeros = zeros_of(b, x);
  const Value first_zero = b.where(b.equal(b.emit(running_sum, {zeros}), 1.0), zeros, 0.0);
  const Value before = b.div(sum_from_here(b.mul(dy, b.widen(at.y()))), without_zeros(b, x));
  const Value skipping = sum_from_here(b.mul(dy, b.emit(op, {b.add(x, first_zero)})));
  return b.add(before, b.mul(first_zero, skipping));
}

Values scatter_gradients(const Scatter& op, const Backward& at) {
  Builder& b = at.b;
  const auto picked = [&](Value v) { return b.emit(Gather{op.axis}, {v, at.x(1)}); };
  const auto combined = [&](Fn fn, Value data, Value updates) {
    return b.emit(Scatter{op.axis, fn}, {data, at.x(1), updates});
  };
  const Value dy = b.widen(at.dy());
  if (op.combine == Fn::Add) return {dy, {}, picked(dy)};
  if (op.combine == Fn::Mul) {
    const Value data = b.widen(at.x());
    const Value updates = b.widen(at.x(2));
    const Value product =
        b.mul(dy, combined(Fn::Mul, without_zeros(b, data), without_zeros(b, updates)));
    const Value zeros = combined(Fn::Add, zeros_of(b, data), zeros_of(b, updates));
    return {other_factors(b, data, product, zeros),
            {},
            other_factors(b, updates, picked(product), picked(zeros))};
  }
  const Value data_won = matches(b, at.x(), at.y());
  const Value updates_won = matches(b, at.x(2), picked(at.y()));
  const Value share = b.div(dy, b.max(combined(Fn::Add, data_won, updates_won), 1.0));
  return {b.mul(data_won, share), {}, b.mul(updates_won, picked(share))};
}

Value softmax_gradient(const Softmax& op, const Backward& at) {
  Builder& b = at.b;
  const Value y = b.widen(at.y());
  const Value dy = b.widen(at.dy());
  if (op.log) return b.sub(dy, b.mul(b.exp(y), b.sum(dy, {op.axis})));
  // A row of -inf is NaN. A safe softmax replaces that by zeros, so that no gradient reaches the
  // row, and none must leave it.
  const Value p = b.where(b.equal(dy, 0.0), b.where(b.equal(y, y), y, 0.0), y);
  return b.mul(p, b.sub(dy, b.sum(b.mul(dy, p), {op.axis})));
}

/// Sums first over the axes on which scale and bias are constant. For batch norm those are all, so
/// two sums read the full tensors, and all else but the last line is a value a channel.
Values norm_gradients(const Norm& op, const Backward& at) {
  Builder& b = at.b;
  const Value scale = at.x(1);
  Axes constant = op.axes;
  std::erase_if(constant, [&](int64_t axis) {
    return b.shape(scale)[axis] != 1 || b.shape(at.x(2))[axis] != 1;
  });
  const Value dy = b.widen(at.dy());
  const Value centered = op.centered ? b.sub(b.widen(at.x()), at.results[1]) : b.widen(at.x());
  const Value plain_sum = b.sum(dy, constant);
  const Value weighted_sum = b.sum(b.mul(dy, centered), constant);
  const Value inverse_deviation = b.div(1.0, b.sqrt(b.add(at.results[2], op.epsilon)));
  const Value dscale = b.mul(weighted_sum, inverse_deviation);

  const auto count =
      static_cast<double>(op.group * element_count(permuted(b.shape(at.x()), op.axes)));
  const auto shared = [&](Value value) { return sum_in_groups(b, value, op.group); };
  const auto through = [&](Value sum) {
    return b.mul(shared(b.sum(b.mul(sum, scale), op.axes)), b.mul(inverse_deviation, -1 / count));
  };
  const Value slope =
      b.add(b.mul(through(dscale), inverse_deviation), b.mul(shared(at.dy(2)), 2 / count));
  const Value shift = b.add(through(plain_sum), b.mul(shared(at.dy(1)), 1 / count));
  const Value dx = b.add(b.mul(dy, b.mul(scale, inverse_deviation)), b.mul(centered, slope));
  return {op.centered ? b.add(dx, shift) : dx, dscale, plain_sum};
}

Value pool_gradient(Pool op, const Backward& at) {
  const Shape& shape = at.b.shape(at.x());
  if (op.kind == Pool::Kind::Average) return at.b.emit(PoolGrad{op, shape}, {at.dy()});
  op.with_taps = true;
  return at.b.emit(PoolGrad{op, shape}, {at.dy(), saved_results(at)[1]});
}

}  // namespace

std::optional<Values> reduction_gradients(const Backward& at) {
  const Node& node = at.node;
  if (const auto* op = node.as<Reduce>()) return Values{reduce_gradient(*op, at)};
  if (const auto* op = node.as<Scan>()) return Values{scan_gradient(*op, at)};
  if (const auto* op = node.as<Scatter>(); op && op->combine) return scatter_gradients(*op, at);
  if (const auto* op = node.as<Softmax>()) return Values{softmax_gradient(*op, at)};
  if (const auto* op = node.as<Norm>()) return norm_gradients(*op, at);
  if (const auto* op = node.as<Pool>()) return Values{pool_gradient(*op, at)};
  return std::nullopt;
}

}  // namespace netlap
