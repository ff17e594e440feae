// The Builder's functions that are written in terms of `emit`.
#include <algorithm>
#include <numeric>

#include "graph/ir/builder.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Shape part_of(const Shape& shape, int64_t begin, int64_t end) {
  return {shape.begin() + begin, shape.begin() + end};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace

Value Builder::full(const TensorType& type, double value) {
  return broadcast(scalar(value, type.dtype), type.shape);
}

Value Builder::iota(const Shape& shape, int64_t axis) {
  Shape line(shape.size(), 1);
  line[axis] = shape[axis];
  const Tensor counts({DType::I64, line});
  std::iota(counts.values<int64_t>().begin(), counts.values<int64_t>().end(), 0);
  return broadcast(constant(counts), shape);
}

Value Builder::transpose(Value x, Axes order) { return emit(Transpose{std::move(order)}, {x}); }

Value Builder::swap_axes(Value x, int64_t a, int64_t b) {
  expect_axis(a, type(x));
  expect_axis(b, type(x));
  Axes order = all_axes(rank(x));
  std::swap(order[a], order[b]);
  return transpose(x, order);
}

Value Builder::reshape(Value x, Shape shape) { return emit(Reshape{std::move(shape)}, {x}); }

Value Builder::squeeze(Value x, const Axes& axes) {
  for (const int64_t axis : axes) {
    expect_axis(axis, type(x));
    if (shape(x)[axis] != 1) fail("axis {} of {} is not of size 1", axis, to_string(type(x)));
  }
  Shape kept;
  for (int64_t axis = 0; axis < rank(x); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) kept.push_back(shape(x)[axis]);
  }
  return reshape(x, kept);
}

Value Builder::unsqueeze(Value x, int64_t axis) {
  if (axis < 0 || axis > rank(x)) fail("cannot add axis {} to {}", axis, to_string(type(x)));
  Shape longer = shape(x);
  longer.insert(longer.begin() + axis, 1);
  return reshape(x, longer);
}

Value Builder::slice(Value x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  expect_axis(axis, type(x));
  Slice op{Shape(rank(x), 0), Shape(rank(x), 1), shape(x)};
  op.starts[axis] = start;
  op.steps[axis] = size > 1 ? step : 1;
  op.shape[axis] = size;
  return emit(op, {x});
}

Value Builder::broadcast(Value x, const Shape& shape) {
  if (shape == this->shape(x)) return x;
  const int64_t missing = std::max<int64_t>(std::ssize(shape) - rank(x), 0);
  return emit(Broadcast{shape}, {reshape(x, joined(Shape(missing, 1), this->shape(x)))});
}

Value Builder::apply(Fn fn, const std::vector<Term>& terms) {
  TensorType common;
  for (const Term& term : terms) {
    if (const Value* value = std::get_if<Value>(&term)) {
      common = {dtype(*value), broadcast_shapes(common.shape, shape(*value))};
    }
  }
  Values operands;
  for (const Term& term : terms) {
    const Value* value = std::get_if<Value>(&term);
    operands.push_back(value ? broadcast(*value, common.shape)
                             : full(common, std::get<double>(term)));
  }
  return emit(Pointwise{fn}, operands);
}

Value Builder::cast(Value x, DType dtype) {
  return dtype == this->dtype(x) ? x : emit(Pointwise{Fn::Cast, dtype}, {x});
}

Value Builder::reduce(Fn combine, Value x, Axes axes) {
  std::ranges::sort(axes);
  return emit(Reduce{combine, std::move(axes)}, {x});
}

Value Builder::mean(Value x, const Axes& axes) {
  const Value total = sum(widen(x), axes);
  const auto count = static_cast<double>(element_count(permuted(shape(x), axes)));
  return cast(div(total, count), dtype(x));
}

Value Builder::pad(Value x, const Shape& before, const Shape& after) {
  if (std::ssize(before) != rank(x) || std::ssize(after) != rank(x)) {
    fail("{} needs {} pads on each side, but has {} and {}", to_string(type(x)), rank(x),
         to_string(before), to_string(after));
  }
  Slice crop{Shape(rank(x)), Shape(rank(x), 1), shape(x)};
  Pad op{crop.starts, crop.steps, crop.shape};
  for (int64_t i = 0; i < rank(x); ++i) {
    if (__builtin_add_overflow(op.shape[i], before[i], &op.shape[i]) ||
        __builtin_add_overflow(op.shape[i], after[i], &op.shape[i]) || op.shape[i] < 0) {
      fail("cannot pad {} by {} and {}", to_string(type(x)), to_string(before), to_string(after));
    }
    op.starts[i] = std::max<int64_t>(before[i], 0);
    crop.starts[i] = op.starts[i] - before[i];
    crop.shape[i] -= crop.starts[i] - std::min<int64_t>(after[i], 0);
    if (crop.shape[i] <= 0) crop.shape[i] = 0;
  }
  return emit(op, {emit(crop, {x})});
}

Value Builder::concat(const Values& parts, int64_t axis) { return emit(Concat{axis}, parts); }

Value Builder::matmul(Value a, Value b) {
  if (rank(a) == 0 || rank(b) == 0) {
    fail("cannot multiply {} by {}", to_string(type(a)), to_string(type(b)));
  }
  if (rank(a) == 1 || rank(b) == 1) {
    const bool row = rank(a) == 1;
    const Value product = row ? matmul(unsqueeze(a, 0), b) : matmul(a, unsqueeze(b, 1));
    return squeeze(product, {rank(product) - (row && rank(b) > 1 ? 2 : 1)});
  }
  const auto batch_of = [&](Value x) { return part_of(shape(x), 0, rank(x) - 2); };
  const auto matrix_of = [&](Value x) { return part_of(shape(x), rank(x) - 2, rank(x)); };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const Value right = element_count(batch_of(b)) == 1 ? reshape(b, matrix_of(b))
                                                      : broadcast(b, joined(batch, matrix_of(b)));
  return emit(MatMul{}, {broadcast(a, joined(batch, matrix_of(a))), right});
}

Value Builder::take(Value data, Value indices, int64_t axis) {
  expect_axis(axis, type(data));
  const Shape result = joined(joined(part_of(shape(data), 0, axis), shape(indices)),
                              part_of(shape(data), axis + 1, rank(data)));
  const auto size = static_cast<double>(shape(data)[axis]);
  Shape line(rank(data), 1);
  Shape picked = shape(data);
  picked[axis] = line[axis] = type(indices).count();
  // Such as the token types of a BERT that has no input for them.
  if (const auto only = uniform_value(indices); only && *only >= -size && *only < size) {
    const auto position = static_cast<int64_t>(*only < 0 ? *only + size : *only);
    return reshape(broadcast(slice(data, axis, position, 1), picked), result);
  }
  return reshape(emit(Gather{axis}, {data, broadcast(reshape(indices, line), picked)}), result);
}

}  // namespace netlap
