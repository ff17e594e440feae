#include <algorithm>
#include <cmath>

#include "models/onnx/operators.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/reduce.h"

namespace netlap::onnx {
namespace {

using Reduction = Value (*)(Builder& b, Value x, const Axes& axes);

/// Integers too are summed as floats by the reductions that take a root or a logarithm.
Value real(Builder& b, Value x) {
  return is_float(b.dtype(x)) ? b.widen(x) : b.cast(x, DType::F64);
}

template <Fn kCombine>
Value plain(Builder& b, Value x, const Axes& axes) {
  return b.reduce(kCombine, x, axes);
}

Value mean(Builder& b, Value x, const Axes& axes) { return b.mean(x, axes); }
Value l1(Builder& b, Value x, const Axes& axes) { return b.sum(b.apply(Fn::Abs, {x}), axes); }
Value squares(Builder& b, Value x, const Axes& axes) {
  return b.sum(b.mul(b.widen(x), b.widen(x)), axes);
}
Value l2(Builder& b, Value x, const Axes& axes) { return b.sqrt(squares(b, real(b, x), axes)); }
Value log_sum(Builder& b, Value x, const Axes& axes) { return b.log(b.sum(real(b, x), axes)); }

Value log_sum_exp(Builder& b, Value x, const Axes& axes) {
  const Value largest = b.reduce(Fn::Max, real(b, x), axes);
  const Value shift = b.where(b.less(b.apply(Fn::Abs, {largest}), HUGE_VAL), largest, 0.0);
  return b.add(log_sum(b, b.exp(b.sub(real(b, x), shift)), axes), shift);
}

Value reduce_with(Builder& b, const Site& op, Reduction reduction) {
  Axes axes = to_axes(op.list(1, "axes"), b.rank(op[0]));
  if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = all_axes(b.rank(op[0]));
  const Value result = b.cast(reduction(b, op[0], axes), b.dtype(op[0]));
  return op.flag("keepdims", true) ? result : b.squeeze(result, axes);
}

template <Reduction kReduction>
Items reduce(Builder& b, const Site& op) {
  return reduce_with(b, op, kReduction);
}

/// The first or last position of the extreme. As in NumPy, a NaN beats every number.
Value position_of(Builder& b, Fn extreme, Value x, int64_t axis, bool last) {
  const auto size = static_cast<double>(bounded(b.shape(x)[axis], 1, INT64_MAX, "the axis's size"));
  Value hit = b.equal(x, b.reduce(extreme, x, {axis}));
  if (is_float(b.dtype(x))) hit = b.apply(Fn::Or, {hit, b.logical_not(b.equal(x, x))});
  const Value candidates = b.where(hit, positions(b, b.shape(x), axis), last ? 0 : size - 1);
  return b.reduce(last ? Fn::Max : Fn::Min, candidates, {axis});
}

template <Fn kExtreme>
Items arg_extreme(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], 0);
  const Value found = position_of(b, kExtreme, op[0], axis, op.flag("select_last_index"));
  return op.flag("keepdims", true) ? found : b.squeeze(found, {axis});
}

/// Before opset 13, the softmax family works on all axes from `axis` on, as one.
std::pair<Value, int64_t> softmax_operand(Builder& b, const Site& op) {
  if (op.opset() >= 13) return {op[0], op.axis(op[0], -1)};
  const Shape& shape = b.shape(op[0]);
  const int64_t axis = op.axis(op[0], 1);
  return {b.reshape(op[0], part(shape, 0, axis) + Shape{element_count(part(shape, axis))}), axis};
}

template <bool kLog>
Items softmax(Builder& b, const Site& op) {
  const auto [x, axis] = softmax_operand(b, op);
  return b.reshape(b.emit(Softmax{axis, kLog}, {x}), b.shape(op[0]));
}

Items hardmax(Builder& b, const Site& op) {
  const auto [x, axis] = softmax_operand(b, op);
  const Value hit =
      b.equal(positions(b, b.shape(x), axis), position_of(b, Fn::Max, x, axis, false));
  return b.reshape(b.cast(hit, b.dtype(x)), b.shape(op[0]));
}

template <Fn kCombine>
Items cumulative(Builder& b, const Site& op) {
  const int64_t axis = to_axis(op.known_integer(1), b.rank(op[0]));
  const int64_t size = b.shape(op[0])[axis];
  const auto oriented = [&](Value x) { return op.flag("reverse") ? reverse(b, x, axis) : x; };
  Value y = b.emit(Scan{kCombine, axis}, {oriented(op[0])});
  if (op.flag("exclusive") && size > 0) {
    const Value first =
        b.full({b.dtype(y), reduced_shape(b.shape(y), {axis})}, kCombine == Fn::Mul);
    y = b.concat({first, b.slice(y, axis, 0, size - 1)}, axis);
  }
  return oriented(y);
}

Items top_k(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], -1);
  const int64_t k = op.opset() < 10 ? op.integer("k") : op.known_integer(1);
  const Value order = b.emit(ArgSort{axis, op.flag("largest", true)}, {op[0]});
  const Value indices = b.slice(order, axis, 0, bounded(k, 0, b.shape(op[0])[axis], "k"));
  return Values{b.emit(Gather{axis}, {op[0], indices}), indices};
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", arg_extreme<Fn::Max>, 1, Operator::Discrete},
      {"ArgMin", arg_extreme<Fn::Min>, 1, Operator::Discrete},
      {"CumProd", cumulative<Fn::Mul>, 26},
      {"CumSum", cumulative<Fn::Add>, 11},
      {"Hardmax", hardmax, 1, Operator::Discrete},
      {"LogSoftmax", softmax<true>},
      {"ReduceL1", reduce<l1>},
      {"ReduceL2", reduce<l2>},
      {"ReduceLogSum", reduce<log_sum>},
      {"ReduceLogSumExp", reduce<log_sum_exp>},
      {"ReduceMax", reduce<plain<Fn::Max>>},
      {"ReduceMean", reduce<mean>},
      {"ReduceMin", reduce<plain<Fn::Min>>},
      {"ReduceProd", reduce<plain<Fn::Mul>>},
      {"ReduceSum", reduce<plain<Fn::Add>>},
      {"ReduceSumSquare", reduce<squares>},
      {"Softmax", softmax<false>},
      {"TopK", top_k},
  };
}

}  // namespace netlap::onnx
