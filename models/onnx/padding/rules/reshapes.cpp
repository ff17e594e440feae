// Operators that read a shape, or give a tensor another.
#include <algorithm>
#include <numeric>

#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"

namespace netlap::onnx {
namespace {

/// A dynamic axis together with the fixed axes after it. Their true elements are the first ones.
struct Run {
  int64_t axis = 0;
  int64_t inner = 1;
};

/// A shape as fixed leading axes and runs.
struct Runs {
  int64_t leading = 1;
  std::vector<Run> runs;

  explicit Runs(const Sizes& shape) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const std::optional<int64_t> size = shape[axis].constant();
      if (!size) runs.push_back({axis});
      if (size) (runs.empty() ? leading : runs.back().inner) *= *size;
    }
  }
};

Shape capacities(const Padder& p, const Sizes& shape) {
  Shape result;
  for (const Size& size : shape) result.push_back(p.capacity(size));
  return result;
}

/// A plain Reshape, if it keeps the true elements in the leading corner. That is so where the two
/// shapes have the same runs.
std::optional<Value> reshaped_in_place(Padder& p, const Padded& x, const Sizes& shape) {
  const Runs from(x.shape);
  const Runs to(shape);
  if (from.leading != to.leading || from.runs.size() != to.runs.size()) return std::nullopt;
  for (size_t i = 0; i < to.runs.size(); ++i) {
    const auto elements = [](const Sizes& sizes, Run run) { return sizes[run.axis] * run.inner; };
    if (!p.equal(elements(x.shape, from.runs[i]), elements(shape, to.runs[i]))) return std::nullopt;
  }
  Value value = x.value;
  Shape room = capacities(p, shape);
  for (size_t i = 0; i < to.runs.size(); ++i) {
    const auto [axis, inner] = from.runs[i];
    const int64_t multiple = to.runs[i].inner / std::gcd(inner, to.runs[i].inner);
    const int64_t capacity = round_up(p.builder().shape(value)[axis], multiple);
    value = p.resized(value, axis, capacity);
    room[to.runs[i].axis] = capacity * inner / to.runs[i].inner;
  }
  return p.builder().reshape(value, room);
}

/// Gathers each true element from where the old shape's padding has put it. The axes that the two
/// shapes begin with, and the rows that they end with, move as a whole.
Value repacked(Padder& p, const Padded& x, const Sizes& shape) {
  Builder& b = p.builder();
  const Shape from = b.shape(x.value);
  Shape to = capacities(p, shape);
  const int64_t most = std::min(x.rank(), std::ssize(shape));
  int64_t front = 0;
  for (; front < most && x.shape[front] == shape[front]; ++front) to[front] = from[front];
  int64_t back = 0;
  for (; front + back < most && x.shape.rbegin()[back] == shape.rbegin()[back]; ++back) {
    to.rbegin()[back] = from.rbegin()[back];
  }
  const Shape middle = part(to, front, std::ssize(to) - back);
  Value flat = b.full({DType::I64, middle}, 0);
  for (int64_t i = 0; i < std::ssize(middle); ++i) {
    flat = b.add(b.mul(flat, p.scalar(shape[front + i])),
                 along(b, p.counts(middle[i]), i, std::ssize(middle)));
  }
  Value source = b.full({DType::I64, middle}, 0);
  int64_t stride = 1;
  for (int64_t axis = x.rank() - back - 1; axis >= front; --axis) {
    const Value size = p.scalar(x.shape[axis]);
    source = b.add(source, b.mul(b.apply(Fn::Rem, {flat, size}), static_cast<double>(stride)));
    flat = b.div(flat, size);
    stride *= from[axis];
  }
  const Shape rows = part(from, 0, front) + Shape{stride} + part(from, x.rank() - back);
  return b.take(b.reshape(x.value, rows), source, front);
}

Item item_of(Padder& p, const Padded& x) { return p.padded(x.value, x.shape); }

Padded settled(Padder& p, Value value, const Sizes& shape) {
  const Item item = p.padded(value, shape);
  return {item.tensor, p.shape(item)};
}

Items shape(Padder& p, const Site& op) {
  const Sizes sizes = p.shape(input_of(op, 0));
  const int64_t rank = std::ssize(sizes);
  const auto clamped = [&](int64_t axis, int64_t least) {
    return std::clamp(axis < 0 ? axis + rank : axis, least, rank);
  };
  const int64_t start = clamped(op.integer("start", 0), 0);
  const int64_t end = clamped(op.integer("end", rank), start);
  return p.numbers({DType::I64, {end - start}}, {sizes.begin() + start, sizes.begin() + end});
}

Items size(Padder& p, const Site& op) {
  return p.numbers({DType::I64, {}}, {product(p.shape(input_of(op, 0)))});
}

/// What -1 stands for among the `others`.
Size open_size(Padder& p, const Sizes& shape, const Sizes& others) {
  const Size quotient = product(shape) / product(others);
  // The others may spell all the dynamic sizes in another way, and the quotient is then fixed.
  const bool seems_fixed = quotient * product(others) != product(shape) &&
                           Runs(others).runs.size() >= Runs(shape).runs.size();
  return seems_fixed && p.equal(quotient, p.example(quotient)) ? p.example(quotient) : quotient;
}

Items reshape(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  Sizes shape = op.opset() < 5 ? to_sizes(op.integers("shape")) : p.known(op, 1);
  std::optional<size_t> open;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (p.less_equal(1, shape[i])) continue;
    if (shape[i] == 0 && !op.flag("allowzero") && i < x.shape.size()) {
      shape[i] = x.shape[i];
    } else if (shape[i] == -1 && !open) {
      shape[*(open = i)] = 1;
    } else {
      Padder::refuse(op.items());
    }
  }
  if (open && product(shape) == 0) Padder::refuse(op.items());
  if (open) shape[*open] = open_size(p, x.shape, shape);
  return item_of(p, reshaped(p, x, shape));
}

Items flatten(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const int64_t axis = op.integer("axis", 1) == x.rank() ? x.rank() : op.axis(x.value, 1);
  return item_of(p, reshaped(p, x, {product(x.shape, 0, axis), product(x.shape, axis)}));
}

Items squeeze(Padder& p, const Site& op) {
  Padded x = operand(p, op, 0);
  const Axes listed = to_axes(listed_axes(p, op, 1), x.rank());
  Axes axes;
  Sizes shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool is_listed = std::ranges::count(listed, axis) > 0;
    if ((is_listed || listed.empty()) && p.equal(x.shape[axis], 1)) {
      x.value = p.resized(x.value, axis, 1);
      axes.push_back(axis);
    } else if (is_listed) {
      Padder::refuse(op.items());
    } else {
      shape.push_back(x.shape[axis]);
    }
  }
  return p.padded(p.builder().squeeze(x.value, axes), shape);
}

Items unsqueeze(Padder& p, const Site& op) {
  Padded x = operand(p, op, 0);
  const Axes listed = listed_axes(p, op, 1);
  Axes axes = to_axes(listed, x.rank() + std::ssize(listed));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x.shape.insert(x.shape.begin() + axis, 1);
  return p.padded(import_as_usual(op, {x.value})[0].tensor, x.shape);
}

Items transpose(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const Value y = import_as_usual(op, {x.value})[0].tensor;
  Axes reversed = all_axes(x.rank());
  std::ranges::reverse(reversed);
  Sizes shape;
  for (const int64_t axis : op.integers("perm", reversed)) shape.push_back(x.shape.at(axis));
  return p.padded(y, shape);
}

/// Broadcasts `x` and a tensor of this shape.
Padded expanded(Padder& p, Padded x, const Sizes& shape) {
  Builder& b = p.builder();
  for (const Size& size : shape) {
    if (p.example(size) < 0) Padder::refuse(shape);
  }
  Padded other = settled(p, b.full({DType::Bool, capacities(p, shape)}, 0), shape);
  const Sizes result = broadcast_together(p, {&x, &other});
  return settled(p, b.broadcast(x.value, broadcast_shapes(b.shape(x.value), b.shape(other.value))),
                 result);
}

Items expand(Padder& p, const Site& op) {
  return item_of(p, expanded(p, operand(p, op, 0), p.known_or_measured(op, 1)));
}

Items constant_of_shape(Padder& p, const Site& op) {
  const Value fill =
      import_as_usual(op, {p.builder().constant(Tensor({DType::I64, {0}}))})[0].tensor;
  return item_of(p, expanded(p, {fill, {}}, p.known_or_measured(op, 0)));
}

Items tile(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  if (op.opset() < 6) Padder::refuse(op.items());
  const Sizes repeats = p.known(op, 1);
  if (std::ssize(repeats) != x.rank()) Padder::refuse(op.items());
  Sizes single;
  Sizes repeated;
  Sizes result;
  for (int64_t i = 0; i < x.rank(); ++i) {
    single.insert(single.end(), {1, x.shape[i]});
    repeated.insert(repeated.end(), {repeats[i], 1});
    result.push_back(repeats[i] * x.shape[i]);
  }
  return item_of(p, reshaped(p, expanded(p, reshaped(p, x, single), repeated), result));
}

Items range(Padder& p, const Site& op) {
  Builder& b = p.builder();
  Sizes bounds;
  for (size_t i = 0; i < 3; ++i) {
    std::optional<Sizes> one = p.elements(input_of(op, i));
    if (!one && !is_float(b.dtype(op[i]))) one = p.known_or_measured(op, i);
    if (!one || one->size() != 1) Padder::refuse(op.items());
    bounds.push_back(one->front());
  }
  const int64_t step = Padder::fixed(bounds[2]);
  if (step == 0 || step == INT64_MIN) Padder::refuse(op.items());
  const Size span = (bounds[1] - bounds[0]) * (step > 0 ? 1 : -1);
  const Size count = p.max((span + (std::abs(step) - 1)) / std::abs(step), 0);
  const Value steps = p.counts(p.capacity(count));
  const Value values = b.add(b.mul(steps, p.scalar(step)), p.scalar(bounds[0]));
  return p.padded(b.cast(values, b.dtype(op[0])), {count});
}

}  // namespace

Padded reshaped(Padder& p, const Padded& x, const Sizes& shape) {
  const Size count = product(x.shape);
  if (count == 0 || product(shape) == 0) {
    if (count != product(shape)) Padder::refuse(Sizes{count, product(shape)});
    return settled(p, p.builder().reshape(x.value, capacities(p, shape)), shape);
  }
  p.expect_equal(count, product(shape));
  const std::optional<Value> plain = reshaped_in_place(p, x, shape);
  return settled(p, plain ? *plain : repacked(p, x, shape), shape);
}

Rules reshape_rules() {
  return {
      {"ConstantOfShape", constant_of_shape},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Range", range},
      {"Reshape", reshape},
      {"Shape", shape},
      {"Size", size},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace netlap::onnx
