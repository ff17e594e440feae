// Operators that read or write at given indices. An index in the padding must not be a fault, and
// a true index into the padding must be one.
#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"
#include "ops/primitives/movement.h"

namespace netlap::onnx {
namespace {

/// As i64.
Padded indices_of(Padder& p, const Site& op) {
  Padded indices = operand(p, op, 1);
  op.indices(1);  // checks the type
  indices.value = p.builder().cast(indices.value, DType::I64);
  return indices;
}

Value without_padding(Padder& p, const Padded& indices) {
  return masked(p, indices, all_axes(indices.rank()), 0);
}

/// Counts negative indices from the true end, and moves those beyond it out of all range.
Value resolved(Padder& p, Value indices, const Padded& data, int64_t axis) {
  if (!data.is_dynamic(axis)) return indices;
  Builder& b = p.builder();
  const Value size = p.scalar(data.shape[axis]);
  const Value counted = b.where(b.less(indices, 0.0), b.add(indices, size), indices);
  const Value is_true = b.apply(Fn::And, {b.less_equal(0.0, counted), b.less(counted, size)});
  return b.where(is_true, counted, static_cast<double>(INT32_MAX));
}

Sizes joined(Sizes front, const Sizes& shape, int64_t begin, int64_t end) {
  front.insert(front.end(), shape.begin() + begin, shape.begin() + end);
  return front;
}

Items gather(Padder& p, const Site& op) {
  const Padded data = operand(p, op, 0);
  const Padded indices = indices_of(p, op);
  const int64_t axis = op.axis(data.value, 0);
  // One known position stays a view.
  const std::optional<Sizes> known = p.elements(op.items()[1]);
  const bool is_safe = known && known->size() == 1 && known->front().is_constant() &&
                       p.less_equal(0, known->front()) &&
                       !p.less_equal(data.shape[axis], known->front());
  const Value sources =
      is_safe ? indices.value : resolved(p, without_padding(p, indices), data, axis);
  Sizes shape = joined(joined({}, data.shape, 0, axis), indices.shape, 0, indices.rank());
  return p.padded(import_as_usual(op, {data.value, sources})[0].tensor,
                  joined(shape, data.shape, axis + 1, data.rank()));
}

Items gather_elements(Padder& p, const Site& op) {
  const Builder& b = p.builder();
  const Padded data = operand(p, op, 0);
  Padded indices = indices_of(p, op);
  const int64_t axis = op.axis(data.value, 0);
  if (indices.rank() != data.rank()) Padder::refuse(op.items());
  for (int64_t i = 0; i < data.rank(); ++i) {
    if (i == axis) continue;
    if (!p.less_equal(indices.shape[i], data.shape[i])) Padder::refuse(op.items());
    const int64_t room = std::min(b.shape(indices.value)[i], b.shape(data.value)[i]);
    indices.value = p.resized(indices.value, i, room);
  }
  const Value sources = resolved(p, without_padding(p, indices), data, axis);
  return p.padded(import_as_usual(op, {data.value, sources})[0].tensor, indices.shape);
}

/// How many leading axes of the data each tuple of indices names.
int64_t tuple_length(const Site& op, const Padded& data, const Padded& tuples) {
  if (tuples.rank() == 0 || op.integer("batch_dims", 0) != 0) Padder::refuse(op.items());
  const int64_t length = Padder::fixed(tuples.shape.back());
  if (length < 1 || length > data.rank()) Padder::refuse(op.items());
  return length;
}

Values coordinates(Padder& p, const Padded& data, const Padded& tuples, int64_t length) {
  const Value all = without_padding(p, tuples);
  Values columns;
  for (int64_t i = 0; i < length; ++i) {
    columns.push_back(resolved(p, select(p.builder(), all, tuples.rank() - 1, i), data, i));
  }
  return columns;
}

Sizes picked_shape(const Padded& data, const Padded& tuples, int64_t length) {
  return joined(joined({}, tuples.shape, 0, tuples.rank() - 1), data.shape, length, data.rank());
}

Items gather_nd(Padder& p, const Site& op) {
  const Padded data = operand(p, op, 0);
  const Padded tuples = indices_of(p, op);
  const int64_t length = tuple_length(op, data, tuples);
  const Value sources = stack(p.builder(), coordinates(p, data, tuples, length), tuples.rank() - 1);
  return p.padded(import_as_usual(op, {data.value, sources})[0].tensor,
                  picked_shape(data, tuples, length));
}

/// Indices of `rows` rows as indices of one more, which those in the padding name.
Value or_spare_row(Padder& p, const Padded& indices, int64_t rows) {
  Builder& b = p.builder();
  // With a row added, a negative index would count from the wrong end.
  const auto count = static_cast<double>(rows);
  const Value given = indices.value;
  const Value counted = b.where(b.less(given, 0.0), b.add(given, count), given);
  const Value is_row = b.apply(Fn::And, {b.less_equal(0.0, counted), b.less(counted, count)});
  return masked(p, {b.where(is_row, counted, count + 1), indices.shape}, all_axes(indices.rank()),
                count);
}

/// The updates in the padding go to a spare row, which is cut off afterwards.
Items scatter_nd(Padder& p, const Site& op) {
  Builder& b = p.builder();
  Padded data = operand(p, op, 0);
  Padded tuples = indices_of(p, op);
  Padded updates = operand(p, op, 2);
  const int64_t length = tuple_length(op, data, tuples);
  const int64_t last = tuples.rank() - 1;
  if (updates.rank() != last + data.rank() - length) Padder::refuse(op.items());
  for (int64_t i = 0; i < updates.rank(); ++i) {
    unify(p,
          {i < last ? std::pair(&tuples, i) : std::pair(&data, i - last + length), {&updates, i}});
  }
  const int64_t rows = b.shape(data.value)[0];
  Values targets = coordinates(p, data, tuples, length);
  targets[0] = or_spare_row(p, {targets[0], joined({}, tuples.shape, 0, last)}, rows);
  const Values inputs = {p.resized(data.value, 0, rows + 1), stack(b, targets, last),
                         updates.value};
  return p.padded(p.resized(import_as_usual(op, inputs)[0].tensor, 0, rows), data.shape);
}

/// Likewise.
Items scatter_elements(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded data = operand(p, op, 0);
  Padded indices = indices_of(p, op);
  Padded updates = operand(p, op, 2);
  if (indices.rank() != data.rank() || updates.rank() != data.rank()) Padder::refuse(op.items());
  const int64_t axis = op.axis(data.value, 0);
  for (int64_t i = 0; i < data.rank(); ++i) {
    if (i != axis) {
      if (!p.less_equal(indices.shape[i], data.shape[i])) Padder::refuse(op.items());
      const int64_t room = std::min(b.shape(indices.value)[i], b.shape(data.value)[i]);
      indices.value = p.resized(indices.value, i, room);
    }
    unify(p, {{&indices, i}, {&updates, i}});
  }
  const int64_t rows = b.shape(data.value)[axis];
  const Value targets =
      or_spare_row(p, {resolved(p, indices.value, data, axis), indices.shape}, rows);
  const Values inputs = {p.resized(data.value, axis, rows + 1), targets, updates.value};
  return p.padded(p.resized(import_as_usual(op, inputs)[0].tensor, axis, rows), data.shape);
}

/// The row-major positions, counting the padding, of the true elements that are not zero. The other
/// positions fill the rest of the vector.
Padded nonzero_positions(Padder& p, const Site& op, const Padded& x) {
  Builder& b = p.builder();
  if (!p.measures() || x.rank() == 0) Padder::refuse(op.items());
  const int64_t room = b.type(x.value).count();
  const Value is_set =
      masked(p, {b.logical_not(b.equal(x.value, 0.0)), x.shape}, all_axes(x.rank()), 0);
  const Value flags = b.reshape(b.cast(is_set, DType::I32), {room});
  const Size count = p.measure(b.sum(b.cast(flags, DType::I64), {0}), room);
  const Value order = b.emit(ArgSort{0, true}, {flags});
  return {p.resized(order, 0, std::min(p.capacity(count), room)), {count}};
}

Items non_zero(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  const Padded found = nonzero_positions(p, op, x);
  const Shape& room = b.shape(x.value);
  Values rows;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Value outer =
        b.div(found.value, static_cast<double>(element_count(part(room, axis + 1))));
    rows.push_back(b.apply(Fn::Rem, {outer, static_cast<double>(room[axis])}));
  }
  return p.padded(stack(b, rows, 0), {x.rank(), found.shape[0]});
}

Items compress(Padder& p, const Site& op) {
  Padded x = operand(p, op, 0);
  const Padded condition = operand(p, op, 1);
  if (condition.rank() != 1) Padder::refuse(op.items());
  if (!op.find("axis")) x = reshaped(p, x, {product(x.shape)});
  const int64_t axis = op.axis(x.value, 0);
  const Padded found = nonzero_positions(p, op, condition);
  const Value sources = resolved(p, without_padding(p, found), x, axis);
  x.shape[axis] = found.shape[0];
  return p.padded(p.builder().take(x.value, sources, axis), x.shape);
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Compress", compress},    {"Gather", gather},    {"GatherElements", gather_elements},
      {"GatherND", gather_nd},   {"NonZero", non_zero}, {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
  };
}

}  // namespace netlap::onnx
