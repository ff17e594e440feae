#include <algorithm>

#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

Items identity(Builder& /*b*/, const Site& op) {
  if (op.items().empty()) fail("input 0 is missing");
  return op.items()[0];
}

/// Counts a negative position from the end, and brings one outside the range to its edge.
int64_t clamped(int64_t position, int64_t size, int64_t least, int64_t most) {
  return std::clamp(position < 0 ? position + size : position, least, most);
}

Items shape(Builder& b, const Site& op) {
  const int64_t rank = b.rank(op[0]);
  const int64_t start = clamped(op.integer("start", 0), rank, 0, rank);
  const int64_t end = clamped(op.integer("end", rank), rank, start, rank);
  return b.constant(Tensor::of({end - start}, part(b.shape(op[0]), start, end)));
}

Items size(Builder& b, const Site& op) {
  return b.constant(Tensor::of<int64_t>({}, {b.type(op[0]).count()}));
}

/// An input that lists one number an axis.
Shape sizes(Builder& b, const Site& op, size_t input) {
  bounded(b.type(op[input]).count(), 0, kMostAxes, "the number of axes");
  return op.known_integers(input);
}

Items reshape(Builder& b, const Site& op) {
  const TensorType& x = b.type(op[0]);
  const Shape asked = op.opset() < 5 ? op.integers("shape") : sizes(b, op, 1);
  const auto refuse = [&] { fail("cannot reshape {} to {}", to_string(x), to_string(asked)); };
  Shape shape = asked;
  for (size_t i = 0; i < shape.size() && !op.flag("allowzero"); ++i) {
    if (shape[i] != 0) continue;
    if (i >= x.shape.size()) refuse();
    shape[i] = x.shape[i];
  }
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) refuse();
  if (open != shape.end()) {
    if (element_count(shape) == 0) refuse();
    *open = x.count() / element_count(shape);
  }
  if (element_count(shape) != x.count()) refuse();
  return b.reshape(op[0], shape);
}

Items flatten(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op[0]);
  const int64_t axis = op.integer("axis", 1) == b.rank(op[0]) ? b.rank(op[0]) : op.axis(op[0], 1);
  return b.reshape(op[0], {element_count(part(shape, 0, axis)), element_count(part(shape, axis))});
}

Items squeeze(Builder& b, const Site& op) {
  const Axes axes = to_axes(op.list(1, "axes"), b.rank(op[0]));
  if (!axes.empty()) return b.squeeze(op[0], axes);
  Shape kept = b.shape(op[0]);
  std::erase(kept, 1);
  return b.reshape(op[0], kept);
}

Items unsqueeze(Builder& b, const Site& op) {
  const Axes listed = op.opset() < 13 ? op.integers("axes") : op.known_integers(1);
  const int64_t rank = bounded(b.rank(op[0]) + std::ssize(listed), 0, kMostAxes, "the rank");
  Axes axes = to_axes(listed, rank);
  std::ranges::sort(axes);
  Shape shape = b.shape(op[0]);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return b.reshape(op[0], shape);
}

Items transpose(Builder& b, const Site& op) {
  Axes reversed = all_axes(b.rank(op[0]));
  std::ranges::reverse(reversed);
  return b.transpose(op[0], op.integers("perm", reversed));
}

Items expand(Builder& b, const Site& op) {
  const Shape shape = sizes(b, op, 1);
  element_count(shape);
  return b.broadcast(op[0], broadcast_shapes(b.shape(op[0]), shape));
}

/// Opset 1 gives some counts in the type of the data, so as floats.
Shape whole_numbers(const Site& op, size_t input) {
  return op.known(op[input]).to_vector<int64_t>();
}

/// Before opset 6, Tile takes one count and an axis.
Shape tile_repeats(Builder& b, const Site& op) {
  const int64_t rank = b.rank(op[0]);
  if (op.opset() >= 6 || !op.has(2)) return sized(sizes(b, op, 1), rank, "repeats");
  const int64_t axis = to_axis(sized(whole_numbers(op, 2), 1, "axis")[0], rank);
  Shape repeats(rank, 1);
  repeats[axis] = sized(whole_numbers(op, 1), 1, "tiles")[0];
  return repeats;
}

Items tile(Builder& b, const Site& op) {
  const Shape repeats = tile_repeats(b, op);
  Shape single;
  Shape repeated;
  Shape result;
  for (size_t i = 0; i < repeats.size(); ++i) {
    const int64_t size = b.shape(op[0])[i];
    single = single + Shape{1, size};
    repeated = repeated + Shape{repeats[i], size};
    result.push_back(element_count({repeats[i], size}));
  }
  return b.reshape(b.broadcast(b.reshape(op[0], single), repeated), result);
}

Items concat(Builder& b, const Site& op) {
  const int64_t axis = op.opset() < 4 ? op.integer("axis", 1) : op.integer("axis");
  return b.concat(op.tensors(), to_axis(axis, b.rank(op[0])));
}

Items split(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], 0);
  const int64_t size = b.shape(op[0])[axis];
  const int64_t count =
      bounded(static_cast<int64_t>(op.output_count()), 1, INT32_MAX, "its outputs");
  if (op.integer("num_outputs", count) != count) {
    fail("num_outputs is {}, but it has {} outputs", op.integer("num_outputs"), count);
  }
  Shape parts = op.opset() < 2 && op.has(1) ? whole_numbers(op, 1) : op.list(1, "split");
  if (parts.empty()) {
    if (op.opset() < 18 && size % count != 0) fail("{} does not divide into {} parts", size, count);
    const int64_t each = ceil_div(size, count);
    for (int64_t i = 0; i < count; ++i)
      parts.push_back(std::clamp<int64_t>(size - i * each, 0, each));
  }
  return split_into(b, op[0], axis, sized(parts, count, "split"));
}

/// Bounds may be as far out as INT64_MIN and INT64_MAX, and so may the step.
Value slice_axis(Builder& b, Value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("a step must not be zero");
  const int64_t size = b.shape(x)[axis];
  if (size == 0) return x;
  step = std::clamp(step, -size, size);
  const bool forward = step > 0;
  start = clamped(start, size, 0, forward ? size : size - 1);
  end = clamped(end, size, forward ? 0 : -1, forward ? size : size - 1);
  const int64_t count =
      ceil_div(std::max<int64_t>(forward ? end - start : start - end, 0), std::abs(step));
  return b.slice(x, axis, count > 0 ? start : 0, count, step);
}

Items slice(Builder& b, const Site& op) {
  const Shape starts = op.opset() < 10 ? op.integers("starts") : op.known_integers(1);
  const int64_t count = std::ssize(starts);
  const Shape ends = sized(op.list(2, "ends"), count, "ends");
  const Axes listed = op.list(3, "axes");
  const Axes axes =
      to_axes(listed.empty() ? all_axes(count) : sized(listed, count, "axes"), b.rank(op[0]));
  const Shape steps = op.has(4) ? sized(op.known_integers(4), count, "steps") : Shape(count, 1);
  Value x = op[0];
  for (int64_t i = 0; i < count; ++i) x = slice_axis(b, x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

int64_t block_size(const Site& op) {
  return bounded(op.integer("blocksize"), 1, 1 << 20, "blocksize");
}

Items depth_to_space(Builder& b, const Site& op) {
  const Shape& x = b.shape(op.ranked(0, 4, 4));
  const int64_t n = block_size(op);
  const int64_t channels = x[1] / (n * n);
  const Value blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? b.transpose(b.reshape(op[0], {x[0], n, n, channels, x[2], x[3]}), {0, 3, 4, 1, 5, 2})
          : b.transpose(b.reshape(op[0], {x[0], channels, n, n, x[2], x[3]}), {0, 1, 4, 2, 5, 3});
  return b.reshape(blocks, {x[0], channels, element_count({x[2], n}), element_count({x[3], n})});
}

Items space_to_depth(Builder& b, const Site& op) {
  const Shape& x = b.shape(op.ranked(0, 4, 4));
  const int64_t n = block_size(op);
  const Value blocks = b.reshape(op[0], {x[0], x[1], x[2] / n, n, x[3] / n, n});
  const bool depth_last = op.choice("mode", {"DCR", "CRD"}) == "DCR";
  return b.reshape(
      b.transpose(blocks, depth_last ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
      {x[0], element_count({x[1], n, n}), x[2] / n, x[3] / n});
}

/// Pads one axis with elements of its own.
Value pad_from_itself(Builder& b, Value x, int64_t axis, int64_t before, int64_t after,
                      std::string_view mode) {
  const int64_t size = b.shape(x)[axis];
  if (size == 0) fail("axis {} is empty, so there is nothing to pad it with", axis);
  if (mode == "reflect" && before < size && after < size) {
    const Value front = b.slice(x, axis, before, before, -1);
    return b.concat({front, x, b.slice(x, axis, after > 0 ? size - 2 : 0, after, -1)}, axis);
  }
  expect_table({before + size + after});
  const Tensor sources({DType::I64, {before + size + after}});
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * size - 2, 1);
  int64_t position = -before;
  for (int64_t& source : sources.values<int64_t>()) {
    const int64_t phase = (position % period + period) % period;
    source = phase < size ? phase : period - phase;
    if (mode == "edge") source = std::clamp<int64_t>(position, 0, size - 1);
    ++position;
  }
  return b.take(x, b.constant(sources), axis);
}

Value pad_with(Builder& b, Value x, const Shape& before, const Shape& after, Value fill) {
  Value y = b.pad(x, before, after);
  if (b.scalar_value(fill) == 0) return y;
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    if (before[axis] <= 0 && after[axis] <= 0) continue;
    const Value at = b.sub(positions(b, b.shape(y), axis), static_cast<double>(before[axis]));
    const Value inside = b.apply(
        Fn::And, {b.less_equal(0.0, at), b.less(at, static_cast<double>(b.shape(x)[axis]))});
    y = b.where(inside, y, fill);
  }
  return y;
}

Items pad(Builder& b, const Site& op) {
  Value x = op[0];
  const int64_t rank = b.rank(x);
  const Axes axes = op.has(3) ? to_axes(op.known_integers(3), rank) : all_axes(rank);
  const Shape pads =
      sized(op.list(1, op.find("paddings") ? "paddings" : "pads"), 2 * std::ssize(axes), "pads");
  Shape before(rank);
  Shape after(rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = bounded(pads[i], INT32_MIN, INT32_MAX, "a pad");
    after[axes[i]] = bounded(pads[i + axes.size()], INT32_MIN, INT32_MAX, "a pad");
  }
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const bool given = op.has(2) && b.type(op[2]).count() > 0;
    return pad_with(b, x, before, after,
                    given ? as_scalar(b, op[2]) : b.scalar(op.number("value", 0), b.dtype(x)));
  }
  for (const int64_t axis : axes) {
    const int64_t start = std::max<int64_t>(-before[axis], 0);
    x = b.slice(x, axis, start, b.shape(x)[axis] - start + std::min<int64_t>(after[axis], 0));
    if (before[axis] <= 0 && after[axis] <= 0) continue;
    x = pad_from_itself(b, x, axis, before[axis] + start, std::max<int64_t>(after[axis], 0), mode);
  }
  return x;
}

}  // namespace

Operators shape_operators() {
  return {
      {"Concat", concat},
      {"DepthToSpace", depth_to_space},
      {"Expand", expand, 8},
      {"Flatten", flatten},
      {"Identity", identity},
      {"Pad", pad, 1, Operator::Smooth, {2}},
      {"Reshape", reshape},
      {"Shape", shape, 1, Operator::Planned},
      {"Size", size, 1, Operator::Planned},
      {"Slice", slice},
      {"SpaceToDepth", space_to_depth},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace netlap::onnx
