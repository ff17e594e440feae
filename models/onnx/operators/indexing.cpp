#include <algorithm>

#include "models/onnx/operators.h"
#include "ops/primitives/movement.h"

namespace netlap::onnx {
namespace {

double size_along(Builder& b, Value x, int64_t axis) {
  return static_cast<double>(b.shape(x)[axis]);
}

Items gather(Builder& b, const Site& op) { return b.take(op[0], op.indices(1), op.axis(op[0], 0)); }

/// The corner of the data that the indices cover: off the axis, they may be the smaller.
Value covered(Builder& b, Value data, Value indices, int64_t axis) {
  for (int64_t i = 0; i < b.rank(data); ++i) {
    if (i == axis) continue;
    data = b.slice(data, i, 0,
                   bounded(b.shape(indices)[i], 0, b.shape(data)[i], "a size of the indices"));
  }
  return data;
}

Items gather_elements(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], 0);
  op.ranked(1, b.rank(op[0]), b.rank(op[0]));
  return b.emit(Gather{axis}, {covered(b, op[0], op[1], axis), op.indices(1)});
}

Value scatter(Builder& b, const Site& op, int64_t axis, Value data, Value indices, Value updates) {
  const std::string_view how = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  std::optional<Fn> combine;
  if (how == "add" || how == "mean") combine = b.dtype(data) == DType::Bool ? Fn::Max : Fn::Add;
  if (how == "mul") combine = b.dtype(data) == DType::Bool ? Fn::Min : Fn::Mul;
  if (how == "max") combine = Fn::Max;
  if (how == "min") combine = Fn::Min;
  if (how != "mean") return b.emit(Scatter{axis, combine}, {data, indices, updates});
  const DType wide = is_float(b.dtype(data)) ? widened(b.dtype(data)) : DType::I64;
  const auto total = [&](Value start, Value added) {
    return b.emit(Scatter{axis, combine}, {b.cast(start, wide), indices, b.cast(added, wide)});
  };
  const Value count = total(b.full(b.type(data), 1), b.full(b.type(updates), 1));
  const Value sum = total(data, updates);
  if (is_float(wide)) return b.cast(b.div(sum, count), b.dtype(data));
  // Integers round down.
  const Value overshoots = b.less(b.apply(Fn::Rem, {sum, count}), 0.0);
  return b.cast(b.sub(b.div(sum, count), b.cast(overshoots, wide)), b.dtype(data));
}

Items scatter_elements(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], 0);
  const int64_t rank = b.rank(op[0]);
  const Value corner = covered(b, op[0], op.ranked(1, rank, rank), axis);
  Value y = scatter(b, op, axis, corner, op.indices(1), op[2]);
  // Puts back what lies beyond the corner, one axis at a time.
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t done = b.shape(y)[i];
    Value rest = b.slice(op[0], i, done < b.shape(op[0])[i] ? done : 0, b.shape(op[0])[i] - done);
    for (int64_t later = i + 1; later < rank; ++later)
      rest = b.slice(rest, later, 0, b.shape(y)[later]);
    y = b.concat({y, rest}, i);
  }
  return y;
}

/// GatherND and ScatterND, as a Gather or Scatter on the middle axis of [batches, rows, row size].
struct Rows {
  Value data;
  Value indices;
  Shape picked;  ///< the shape of what the tuples select
};

Rows rows_of(Builder& b, Value data, Value tuples, int64_t batch_axes) {
  const Shape& shape = b.shape(data);
  const int64_t last = b.rank(tuples) - 1;
  bounded(batch_axes, 0, std::min(last, b.rank(data)), "batch_dims");
  const int64_t length =
      bounded(b.shape(tuples)[last], 0, b.rank(data) - batch_axes, "an index's length");
  const Shape leading = part(b.shape(tuples), 0, last);
  if (part(leading, 0, batch_axes) != part(shape, 0, batch_axes)) {
    fail("{} and {} differ in their batch axes", to_string(b.type(data)),
         to_string(b.type(tuples)));
  }
  const int64_t rows = element_count(part(shape, batch_axes, batch_axes + length));
  Value row = b.full({DType::I64, leading}, 0);
  Value valid = b.full({DType::Bool, leading}, 1);
  for (int64_t i = 0; i < length; ++i) {
    const double size = size_along(b, data, batch_axes + i);
    const Value given = select(b, tuples, last, i);
    const Value index = b.where(b.less(given, 0.0), b.add(given, size), given);
    valid = b.apply(Fn::And,
                    {valid, b.apply(Fn::And, {b.less_equal(0.0, index), b.less(index, size)})});
    row = b.add(b.mul(row, size), index);
  }
  // One bad coordinate must not just land in another row.
  row = b.where(valid, row, static_cast<double>(rows));
  const int64_t batches = element_count(part(shape, 0, batch_axes));
  const int64_t count = element_count(part(leading, batch_axes));
  const Shape inner = part(shape, batch_axes + length);
  return {b.reshape(data, {batches, rows, element_count(inner)}),
          b.broadcast(b.reshape(row, {batches, count, 1}), {batches, count, element_count(inner)}),
          leading + inner};
}

Items gather_nd(Builder& b, const Site& op) {
  op.ranked(1, 1, kMostAxes);
  const Rows rows = rows_of(b, op[0], op.indices(1), op.integer("batch_dims", 0));
  return b.reshape(b.emit(Gather{1}, {rows.data, rows.indices}), rows.picked);
}

Items scatter_nd(Builder& b, const Site& op) {
  op.ranked(1, 1, kMostAxes);
  const Rows rows = rows_of(b, op[0], op.indices(1), 0);
  expect_type("the updates", b.type(op[2]), {b.dtype(op[0]), rows.picked});
  const Value updates = b.reshape(op[2], b.shape(rows.indices));
  return b.reshape(scatter(b, op, 1, rows.data, rows.indices, updates), b.shape(op[0]));
}

Items tensor_scatter(Builder& b, const Site& op) {
  const int64_t rank = b.rank(op[0]);
  const int64_t axis = bounded(op.axis(op[0], -2), 1, rank - 1, "the axis");
  const Shape& shape = b.shape(op.ranked(1, rank, rank));
  Value at = positions(b, shape, axis);
  if (op.has(2)) at = b.add(at, along(b, op.indices(2), 0, rank));
  if (op.choice("mode", {"linear", "circular"}) == "circular") {
    at = b.apply(Fn::Rem, {at, size_along(b, op[0], axis)});
  }
  return b.emit(Scatter{axis}, {op[0], b.broadcast(at, shape), op[1]});
}

Items one_hot(Builder& b, const Site& op) {
  const double depth = op.known_number(1);
  if (!(depth >= 1 && depth <= kMostTableElements)) fail("the depth {} is out of range", depth);
  const auto classes = static_cast<int64_t>(depth);
  const int64_t axis = to_axis(op.integer("axis", -1), b.rank(op[0]) + 1);
  Value index = b.unsqueeze(b.cast(op[0], DType::I64), axis);
  if (op.opset() >= 11)
    index = b.where(b.less(index, 0.0), b.add(index, static_cast<double>(classes)), index);
  const Value hit = b.equal(index, along(b, b.iota({classes}, 0), axis, b.rank(index)));
  const Value values = b.reshape(op[2], {2});
  return b.where(hit, select(b, values, 0, 1), select(b, values, 0, 0));
}

Items trilu(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(0, 2, kMostAxes));
  const int64_t last = std::ssize(shape) - 1;
  const Value offset = b.sub(positions(b, shape, last), positions(b, shape, last - 1));
  const Value k = op.has(1) ? as_scalar(b, op.indices(1)) : b.scalar(0, DType::I64);
  return b.where(op.flag("upper", true) ? b.less_equal(k, offset) : b.less_equal(offset, k), op[0],
                 0.0);
}

Items reverse_sequence(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(0, 2, kMostAxes));
  const int64_t time = bounded(op.integer("time_axis", 0), 0, 1, "time_axis");
  const int64_t batch = bounded(op.integer("batch_axis", 1), 1 - time, 1 - time, "batch_axis");
  const Value lengths = along(b, op.indices(1), batch, std::ssize(shape));
  const Value step = positions(b, shape, time);
  const Value source = b.where(b.less(step, lengths), b.sub(b.sub(lengths, 1.0), step), step);
  return b.emit(Gather{time}, {op[0], b.broadcast(source, shape)});
}

/// Where a vector is not zero. Only how many there are shapes the plan.
Value nonzero_positions(Builder& b, const Site& op, Value vector) {
  const Value mask = b.cast(b.logical_not(b.equal(vector, 0.0)), DType::I32);
  const int64_t count = op.known(b.sum(b.cast(mask, DType::I64), {0})).values<int64_t>()[0];
  return b.slice(b.emit(ArgSort{0, true}, {mask}), 0, 0, count);
}

Items non_zero(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op[0]);
  const Value flat = nonzero_positions(b, op, b.reshape(op[0], {element_count(shape)}));
  if (shape.empty()) return b.constant(Tensor({DType::I64, {0, b.shape(flat)[0]}}));
  Values coordinates;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Value outer = b.div(flat, static_cast<double>(element_count(part(shape, axis + 1))));
    coordinates.push_back(b.apply(Fn::Rem, {outer, size_along(b, op[0], axis)}));
  }
  return stack(b, coordinates, 0);
}

Items compress(Builder& b, const Site& op) {
  const Value x = op.find("axis") ? op[0] : b.reshape(op[0], {b.type(op[0]).count()});
  return b.take(x, nonzero_positions(b, op, op.ranked(1, 1, 1)), op.axis(x, 0));
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", compress, 9},
      {"Gather", gather},
      {"GatherElements", gather_elements, 11},
      {"GatherND", gather_nd, 11},
      {"NonZero", non_zero, 9, Operator::Discrete},
      {"OneHot", one_hot, 9, Operator::Discrete, {2}},
      {"ReverseSequence", reverse_sequence, 10},
      {"Scatter", scatter_elements, 9},
      {"ScatterElements", scatter_elements, 11},
      {"ScatterND", scatter_nd, 11},
      {"TensorScatter", tensor_scatter, 24},
      {"Trilu", trilu, 14},
  };
}

}  // namespace netlap::onnx
