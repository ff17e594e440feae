#include <algorithm>
#include <cmath>

#include "graph/ir/leaves.h"
#include "models/onnx/operators.h"
#include "models/onnx/training_mode.h"
#include "models/onnx/windows.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"

namespace netlap::onnx {
namespace {

double epsilon_of(const Site& op) { return op.number("epsilon", 1e-5F); }

/// A scale, bias or statistic as Norm takes it: wide, and with the rank of `x`.
Value operand_for(Builder& b, Value x, Value operand, Shape shape) {
  shape.insert(shape.begin(), std::max<int64_t>(b.rank(x) - std::ssize(shape), 0), 1);
  return b.reshape(b.cast(operand, widened(b.dtype(x))), shape);
}

/// Before opset 9, batch norm can keep statistics for each position of a channel. Some exporters
/// set that attribute and still store one value for each channel.
bool is_per_position(const Builder& b, const Site& op) {
  return !op.flag("spatial", true) && b.rank(op[1]) > 1;
}

/// An input with one value for each channel of `x`.
Value per_channel(Builder& b, const Site& op, size_t input, Value x) {
  const Shape expected = part(b.shape(x), 1, is_per_position(b, op) ? b.rank(x) : 2);
  if (b.shape(op[input]) != expected) {
    fail("input {} must have the shape {}, as x is {}, but is {}", input, to_string(expected),
         to_string(b.type(x)), to_string(b.type(op[input])));
  }
  return operand_for(b, x, op[input], expected + Shape(b.rank(x) - 1 - expected.size(), 1));
}

/// Moves a running statistic toward the batch's. A layer that is used twice moves it twice.
Value track(Builder& b, const Site& op, size_t input, Value observed) {
  const Value stored = op[input];
  const auto& updates = b.graph().updates;
  const auto earlier = std::ranges::lower_bound(updates, stored, {}, &Update::variable);
  const bool has_moved = earlier != updates.end() && earlier->variable == stored;
  const Value old = b.cast(has_moved ? earlier->value : stored, b.dtype(observed));
  const double momentum = op.number("momentum", 0.9F);
  Value moved = b.add(b.mul(old, momentum), b.mul(b.reshape(observed, b.shape(old)), 1 - momentum));
  // A step that meets NaN must leave a state that training can go on from.
  if (op.options().training)
    moved = b.where(b.less(b.apply(Fn::Abs, {moved}), HUGE_VAL), moved, old);
  const Value result = b.cast(moved, b.dtype(stored));
  if (b.producer(stored).as<Variable>()) b.update(stored, result);
  return result;
}

Values normalize_with_batch(Builder& b, const Site& op, Value x) {
  const Value scale = per_channel(b, op, 1, x);
  const Axes axes = is_per_position(b, op) ? Axes{0} : Axes{0} + axis_range(2, b.rank(x));
  const Values norm = b.emit_all(Norm{axes, epsilon_of(op)}, {x, scale, per_channel(b, op, 2, x)});
  const Values roles = op.tensors(1);
  if (op.options().training &&
      std::ranges::count(roles, op[3]) + std::ranges::count(roles, op[4]) > 2) {
    fail(
        "one tensor is a running statistic and another of its inputs too, so it cannot be "
        "trained; the exporter has probably merged equal initializers; {}",
        kHowToExport);
  }
  // PyTorch tracks the unbiased variance, and ONNX the biased one.
  const auto count = static_cast<double>(element_count(permuted(b.shape(x), axes)));
  const double correction = op.options().training && count > 1 ? count / (count - 1) : 1;
  return {norm[0], track(b, op, 3, norm[1]), track(b, op, 4, b.mul(norm[2], correction)),
          b.reshape(norm[1], b.shape(op[3])), b.reshape(norm[2], b.shape(op[4]))};
}

bool is_non_finite_constant(const Builder& b, Value value) {
  const std::optional<Tensor> constant = b.constant_value(value);
  return constant && !std::ranges::all_of(constant->to_vector<double>(),
                                          [](double x) { return std::isfinite(x); });
}

/// One multiply and one add, which can fold into the weights of a product before them.
Value normalize_with_statistics(Builder& b, const Site& op, Value x) {
  const Value gain = per_channel(b, op, 1, x);
  const Value bias = per_channel(b, op, 2, x);
  const Value mean = per_channel(b, op, 3, x);
  const Value deviation = b.sqrt(b.add(per_channel(b, op, 4, x), epsilon_of(op)));
  const Value scale = b.div(gain, deviation);
  const Value narrow_scale = b.cast(scale, b.dtype(x));
  const Value shift = b.cast(b.sub(bias, b.mul(mean, scale)), b.dtype(x));
  if (!is_non_finite_constant(b, narrow_scale) && !is_non_finite_constant(b, shift)) {
    return b.add(b.mul(x, narrow_scale), shift);
  }
  // That form would subtract one infinity from another.
  return b.cast(b.add(b.mul(b.div(b.sub(b.widen(x), mean), deviation), gain), bias), b.dtype(x));
}

/// Whether the file has the node in training mode.
bool asks_for_batch_statistics(const Site& op) {
  if (op.opset() >= 14) return op.flag("training_mode");
  if (op.opset() < 7 && op.find("is_test")) return !op.flag("is_test");
  return op.wants(1) || op.wants(2);
}

Items batch_normalization(Builder& b, const Site& op) {
  const Value x = b.rank(op[0]) == 1 ? b.unsqueeze(op[0], 1) : op.ranked(0, 2, kMostAxes);
  const bool with_batch =
      op.options().training ? !op.options().freeze_batch_norm : asks_for_batch_statistics(op);
  Values results = with_batch
                       ? normalize_with_batch(b, op, x)
                       : Values{normalize_with_statistics(b, op, x), op[3], op[4], op[3], op[4]};
  results[0] = b.reshape(results[0], b.shape(op[0]));
  return results;
}

Items instance_normalization(Builder& b, const Site& op) {
  const Value x = op.ranked(0, 3, kMostAxes);
  return b.emit(Norm{axis_range(2, b.rank(x)), epsilon_of(op)},
                {x, per_channel(b, op, 1, x), per_channel(b, op, 2, x)});
}

Items group_normalization(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(0, 2, kMostAxes));
  const int64_t groups = bounded(op.integer("num_groups"), 1, shape[1], "num_groups");
  if (shape[1] % groups != 0) fail("{} channels do not make {} groups", shape[1], groups);
  const Value x = b.reshape(op[0], Shape{shape[0], groups, shape[1] / groups} + part(shape, 2));
  // Opset 18 has a scale for each group, and later ones for each channel.
  const Shape each =
      Shape{groups, op.opset() < 21 ? 1 : shape[1] / groups} + Shape(shape.size() - 2, 1);
  const Value y = b.emit(Norm{axis_range(2, b.rank(x)), epsilon_of(op)},
                         {x, operand_for(b, x, op[1], each), operand_for(b, x, op[2], each)});
  return b.reshape(y, shape);
}

Values normalize_last_axes(Builder& b, const Site& op, bool centered) {
  const Value x = op[0];
  const Value bias = op.has(2) ? op[2] : b.scalar(0, b.dtype(x));
  return b.emit_all(
      Norm{axis_range(op.axis(x, -1), b.rank(x)), epsilon_of(op), centered},
      {x, operand_for(b, x, op[1], b.shape(op[1])), operand_for(b, x, bias, b.shape(bias))});
}

Items layer_normalization(Builder& b, const Site& op) {
  const Values norm = normalize_last_axes(b, op, true);
  const DType stash = op.dtype("stash_type", DType::F32);
  const Value inverse_deviation = b.div(1.0, b.sqrt(b.add(norm[2], epsilon_of(op))));
  return Values{norm[0], b.cast(norm[1], stash), b.cast(inverse_deviation, stash)};
}

Items rms_normalization(Builder& b, const Site& op) {
  return b.cast(normalize_last_axes(b, op, false)[0], b.dtype(op[1]));
}

Items lp_normalization(Builder& b, const Site& op) {
  const Value x = b.widen(op[0]);
  const Axes axes = {op.axis(x, -1)};
  const Value norm = bounded(op.integer("p", 2), 1, 2, "p") == 1
                         ? b.sum(b.apply(Fn::Abs, {x}), axes)
                         : b.sqrt(b.sum(b.mul(x, x), axes));
  return b.cast(b.div(x, b.where(b.equal(norm, 0.0), 1.0, norm)), b.dtype(op[0]));
}

/// An average pool that slides over the channels.
Items local_response_normalization(Builder& b, const Site& op) {
  const Value x = b.widen(op.ranked(0, 2, kMostAxes));
  const Shape& shape = b.shape(x);
  const int64_t size = bounded(op.integer("size"), 1, INT32_MAX, "size");
  expect_useful_window({size}, {shape[1]});
  const Value squares =
      b.reshape(b.mul(x, x), {shape[0], 1, shape[1], element_count(part(shape, 2))});
  const Window window{{1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  const Value mean =
      b.reshape(b.emit(Pool{Pool::Kind::Average, {size, 1}, window}, {squares}), shape);
  const Value base = b.add(b.mul(mean, op.number("alpha", 1e-4F)), op.number("bias", 1));
  return b.cast(b.div(x, b.apply(Fn::Pow, {base, op.number("beta", 0.75)})), b.dtype(op[0]));
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization, 18},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization, 17},
      {"LpNormalization", lp_normalization},
      {"LRN", local_response_normalization},
      {"RMSNormalization", rms_normalization, 23},
  };
}

}  // namespace netlap::onnx
