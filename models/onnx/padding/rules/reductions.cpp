// Operators that combine the elements along some axes.
#include <algorithm>
#include <cmath>

#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/reduce.h"

namespace netlap::onnx {
namespace {

bool any_dynamic(const Padded& x, const Axes& axes) {
  return std::ranges::any_of(axes, [&](int64_t axis) { return x.is_dynamic(axis); });
}

Axes reduced_axes(Padder& p, const Site& op, const Padded& x) {
  if (op.name().starts_with("Global")) return axis_range(std::min<int64_t>(2, x.rank()), x.rank());
  if (op.name().starts_with("Arg")) return {op.axis(x.value, 0)};
  const Axes listed = listed_axes(p, op, 1);
  const bool means_all = listed.empty() && !op.flag("noop_with_empty_axes");
  return means_all ? all_axes(x.rank()) : to_axes(listed, x.rank());
}

Sizes reduced(const Sizes& shape, const Axes& axes, bool keeps_axes) {
  Sizes result;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || keeps_axes) result.push_back(is_reduced ? 1 : shape[axis]);
  }
  return result;
}

/// `kCombine` is the function whose identity does not change the result.
template <Fn kCombine>
Items reduce(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const Axes axes = reduced_axes(p, op, x);
  if (op.flag("select_last_index") && any_dynamic(x, axes)) Padder::refuse(op.items());
  const Value input = masked(p, x, axes, identity_of(kCombine, p.builder().dtype(x.value)));
  return p.padded(import_as_usual(op, {input})[0].tensor,
                  reduced(x.shape, axes, op.flag("keepdims", true)));
}

/// Keeps its axes. 16-bit floats are widened.
Value true_mean(Padder& p, const Padded& x, const Axes& axes) {
  Builder& b = p.builder();
  Size count = 1;
  for (const int64_t axis : axes) count = count * x.shape[axis];
  const Value total = b.sum(b.widen(masked(p, x, axes, 0)), axes);
  return b.div(total, b.cast(p.scalar(count), b.dtype(total)));
}

Items mean(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  const Axes axes = reduced_axes(p, op, x);
  if (!any_dynamic(x, axes)) return reduce<Fn::Add>(p, op);
  const Value result = b.cast(true_mean(p, x, axes), b.dtype(x.value));
  const bool keeps_axes = op.flag("keepdims", true);
  return p.padded(keeps_axes ? result : b.squeeze(result, axes),
                  reduced(x.shape, axes, keeps_axes));
}

/// The scale and the bias are widened, and broadcast to `x`.
Value normalized(Padder& p, const Site& op, const Padded& x, Value scale, Value bias) {
  Builder& b = p.builder();
  const Axes axes = axis_range(2, x.rank());
  const Value centered = b.sub(b.widen(x.value), true_mean(p, x, axes));
  const Value variance = true_mean(p, {b.mul(centered, centered), x.shape}, axes);
  const Value factor = b.div(scale, b.sqrt(b.add(variance, op.number("epsilon", 1e-5F))));
  return b.cast(b.add(b.mul(centered, factor), bias), b.dtype(x.value));
}

/// A scale or a bias, widened and reshaped to `each` from axis 1 of `x` on.
Value per_channel(Padder& p, const Site& op, size_t input, const Padded& x, const Shape& each) {
  Builder& b = p.builder();
  const Padded vector = operand(p, op, input);
  if (vector.shape != Sizes{element_count(each)}) Padder::refuse(op.items());
  return b.reshape(b.cast(vector.value, widened(b.dtype(x.value))),
                   Shape{1} + each + Shape(x.rank() - 1 - each.size(), 1));
}

Items instance_normalization(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  if (x.rank() < 3) Padder::refuse(op.items());
  const Shape each = {Padder::fixed(x.shape[1])};
  const Axes axes = axis_range(2, x.rank());
  if (!any_dynamic(x, axes)) return p.padded(import_as_usual(op, {x.value})[0].tensor, x.shape);
  const Value scale = per_channel(p, op, 1, x, each);
  return p.padded(normalized(p, op, x, scale, per_channel(p, op, 2, x, each)), x.shape);
}

Items group_normalization(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  if (x.rank() < 2) Padder::refuse(op.items());
  const int64_t channels = Padder::fixed(x.shape[1]);
  const Axes axes = axis_range(2, x.rank());
  if (!any_dynamic(x, axes)) return p.padded(import_as_usual(op, {x.value})[0].tensor, x.shape);
  const int64_t groups = op.integer("num_groups");
  if (groups < 1 || channels % groups != 0) Padder::refuse(op.items());
  const Shape room = b.shape(x.value);
  Padded grouped{b.reshape(x.value, Shape{room[0], groups, channels / groups} + part(room, 2)),
                 {x.shape[0], groups, channels / groups}};
  grouped.shape.insert(grouped.shape.end(), x.shape.begin() + 2, x.shape.end());
  // Opset 18 has a scale for each group, and later ones for each channel.
  const Shape each = {groups, op.opset() < 21 ? 1 : channels / groups};
  const Value scale = per_channel(p, op, 1, grouped, each);
  const Value y = normalized(p, op, grouped, scale, per_channel(p, op, 2, grouped, each));
  return p.padded(b.reshape(y, room), x.shape);
}

/// Its scale has the shape of the normalised axes, which therefore are fixed.
Items layer_normalization(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const Axes axes = axis_range(op.axis(x.value, -1), x.rank());
  for (const int64_t axis : axes) Padder::fixed(x.shape[axis]);
  for (size_t i = 1; i <= 2; ++i) {
    if (op.has(i) && p.builder().rank(op[i]) > std::ssize(axes)) Padder::refuse(op.items());
  }
  Items results = import_as_usual(op, {x.value});
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = p.padded(results[i].tensor, i == 0 ? x.shape : reduced(x.shape, axes, true));
  }
  return results;
}

Items lp_normalization(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  return p.padded(import_as_usual(op, {masked(p, x, {op.axis(x.value, -1)}, 0)})[0].tensor,
                  x.shape);
}

Items softmax(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  // Before opset 13, it works on all axes from `axis` on, as one.
  const int64_t axis = op.axis(x.value, op.opset() < 13 ? 1 : -1);
  if (op.opset() < 13 && axis < x.rank() - 1) {
    const Value input = masked(p, x, axis_range(axis, x.rank()), -HUGE_VAL);
    return p.padded(import_as_usual(op, {input})[0].tensor, x.shape);
  }
  const bool log = op.name() == "LogSoftmax";
  const Value y = b.emit(Softmax{axis, log}, {hidden_from_softmax(p, x, axis)});
  if (!log && x.is_dynamic(axis) && b.producer(y).as<Softmax>()) {
    p.note_zeros(y, axis, x.shape[axis]);
  }
  return p.padded(y, x.shape);
}

template <Fn kCombine>
Items cumulative(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const Sizes listed = p.known(op, 1);
  if (listed.size() != 1) Padder::refuse(op.items());
  const Value input = masked(p, x, {to_axis(Padder::fixed(listed[0]), x.rank())},
                             identity_of(kCombine, p.builder().dtype(x.value)));
  return p.padded(import_as_usual(op, {input})[0].tensor, x.shape);
}

Items top_k(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const int64_t axis = op.axis(x.value, -1);
  Padder::fixed(x.shape[axis]);
  Items results = import_as_usual(op, {x.value});
  Sizes shape = x.shape;
  shape[axis] = p.builder().shape(results[0].tensor)[axis];
  for (Item& result : results) result = p.padded(result.tensor, shape);
  return results;
}

}  // namespace

Rules reduction_rules() {
  return {
      {"ArgMax", reduce<Fn::Max>},
      {"ArgMin", reduce<Fn::Min>},
      {"CumProd", cumulative<Fn::Mul>},
      {"CumSum", cumulative<Fn::Add>},
      {"GlobalAveragePool", mean},
      {"GlobalLpPool", reduce<Fn::Add>},
      {"GlobalMaxPool", reduce<Fn::Max>},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization},
      {"LogSoftmax", softmax},
      {"LpNormalization", lp_normalization},
      {"RMSNormalization", layer_normalization},
      {"ReduceL1", reduce<Fn::Add>},
      {"ReduceL2", reduce<Fn::Add>},
      {"ReduceLogSum", reduce<Fn::Add>},
      {"ReduceLogSumExp", reduce<Fn::Max>},
      {"ReduceMax", reduce<Fn::Max>},
      {"ReduceMean", mean},
      {"ReduceMin", reduce<Fn::Min>},
      {"ReduceProd", reduce<Fn::Mul>},
      {"ReduceSum", reduce<Fn::Add>},
      {"ReduceSumSquare", reduce<Fn::Add>},
      {"Softmax", softmax},
      {"TopK", top_k},
  };
}

}  // namespace netlap::onnx
