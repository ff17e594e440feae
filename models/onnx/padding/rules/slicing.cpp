// Operators that cut, join or pad tensors. A part that begins at a dynamic position is gathered.
#include <algorithm>

#include "graph/ir/leaves.h"
#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"

namespace netlap::onnx {
namespace {

/// Picks positions of one axis. Those out of range, which only padding can ask for, are clamped.
Value picked(Builder& b, Value x, int64_t axis, Value sources) {
  const int64_t room = b.shape(x)[axis];
  if (room > 1) return b.take(x, b.min(b.max(sources, 0.0), static_cast<double>(room - 1)), axis);
  Shape shape = b.shape(x);
  shape[axis] = b.shape(sources)[0];
  return b.broadcast(x, shape);
}

/// `count` elements from `start`, all of which are true ones.
struct Cut {
  int64_t axis = 0;
  Size start;
  Size count;
  int64_t step = 1;
};

Item cut(Padder& p, Padded x, std::vector<Cut> cuts) {
  Builder& b = p.builder();
  // Views come first, so that less is gathered.
  std::ranges::stable_partition(cuts, [](const Cut& cut) { return cut.start.is_constant(); });
  for (const auto& [axis, start, count, step] : cuts) {
    int64_t room = p.capacity(count);
    if (!p.less_equal(1, count)) {
      x.value = b.slice(x.value, axis, 0, 0);
    } else if (const std::optional<int64_t> first = start.constant()) {
      const int64_t span = step > 0 ? b.shape(x.value)[axis] - *first : *first + 1;
      room = std::min(room, ceil_div(span, std::abs(step)));
      x.value = b.slice(x.value, axis, *first, room, step);
    } else {
      const Value steps = b.mul(p.counts(room), static_cast<double>(step));
      x.value = picked(b, x.value, axis, b.add(steps, p.scalar(start)));
    }
    x.shape[axis] = count;
  }
  return p.padded(x.value, x.shape);
}

/// The `count` axes that input 3 lists, or else the first ones.
Axes affected_axes(Padder& p, const Site& op, int64_t count, int64_t rank) {
  const Axes axes = listed_axes(p, op, 3);
  return to_axes(axes.empty() ? all_axes(count) : sized(axes, count, "axes"), rank);
}

Items slice(Padder& p, const Site& op) {
  constexpr int64_t kFar = int64_t{1} << 48;
  const auto near = [&](const Size& size) {
    return size.is_constant() ? Size(std::clamp(size.at({}), -kFar, kFar)) : size;
  };
  const Padded x = operand(p, op, 0);
  const Sizes starts = op.has(1) ? p.known_or_measured(op, 1) : listed(p, op, 1, "starts");
  const Sizes ends = op.has(2) ? p.known_or_measured(op, 2) : listed(p, op, 2, "ends");
  const Sizes steps = op.has(4) ? p.known(op, 4) : Sizes(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) Padder::refuse(op.items());
  const Axes axes = affected_axes(p, op, std::ssize(starts), x.rank());
  std::vector<Cut> cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size& size = x.shape[axes[i]];
    const int64_t step = Padder::fixed(near(steps[i]));
    if (step == 0) Padder::refuse(op.items());
    if (size == 0) continue;
    const auto clamped = [&](const Size& given, int64_t least) {
      const Size position = p.less_equal(0, given) ? near(given) : near(given) + size;
      return p.min(p.max(position, least), step > 0 ? size : size - 1);
    };
    const Size start = clamped(starts[i], 0);
    const Size span = (clamped(ends[i], step > 0 ? 0 : -1) - start) * (step > 0 ? 1 : -1);
    cuts.push_back(
        {axes[i], start, (p.max(span, 0) + (std::abs(step) - 1)) / std::abs(step), step});
  }
  return cut(p, x, cuts);
}

Items split(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const int64_t axis = op.axis(x.value, 0);
  const auto count = static_cast<int64_t>(op.output_count());
  Sizes parts = listed(p, op, 1, "split");
  if (parts.empty() && count > 0 && op.integer("num_outputs", count) == count) {
    const Size& whole = x.shape[axis];
    parts.assign(count, (whole + (count - 1)) / count);
    if (op.opset() >= 18) parts.back() = whole - parts[0] * (count - 1);
  }
  if (std::ssize(parts) != count) Padder::refuse(op.items());
  Items results;
  Size start = 0;
  for (const Size& size : parts) {
    if (!p.less_equal(0, size) || !p.less_equal(start + size, x.shape[axis])) {
      Padder::refuse(op.items());
    }
    results.push_back(cut(p, x, {{axis, start, size}}));
    start = start + size;
  }
  p.expect_equal(start, x.shape[axis]);
  return results;
}

/// A part after a dynamic one is written over that one's padding. Where the first part is an input
/// with room to spare, as a cache is, the result has the same capacity. It can then take the
/// input's place in memory.
Items concat(Padder& p, const Site& op) {
  Builder& b = p.builder();
  std::vector<Padded> parts;
  for (size_t i = 0; i < op.items().size(); ++i) parts.push_back(operand(p, op, i));
  const int64_t rank = parts[0].rank();
  const int64_t axis = to_axis(op.integer("axis", op.opset() < 4 ? 1 : rank), rank);
  if (std::ranges::count(parts, rank, &Padded::rank) != std::ssize(parts)) {
    Padder::refuse(op.items());
  }
  Sizes shape(rank);
  for (int64_t other = 0; other < rank; ++other) {
    std::vector<std::pair<Padded*, int64_t>> axes;
    for (Padded& x : parts) axes.emplace_back(&x, other);
    if (other != axis) shape[other] = unify(p, axes);
  }
  Values values;
  int64_t room = 0;
  bool has_gaps = false;
  for (const Padded& x : parts) {
    if (x.shape[axis] == 0 && !values.empty()) continue;
    has_gaps |= !shape[axis].is_constant();
    shape[axis] = shape[axis] + x.shape[axis];
    room += b.shape(x.value)[axis];
    values.push_back(x.value);
  }
  if (!has_gaps) return p.padded(b.concat(values, axis), shape);

  const Value first = parts[0].value;
  const bool is_cache = parts[0].is_dynamic(axis) && b.producer(first).as<Input>() != nullptr;
  if (is_cache) p.note_append();
  if (is_cache && p.example(shape[axis]) <= b.shape(first)[axis]) room = b.shape(first)[axis];
  Value whole;
  Size offset = 0;
  for (const Padded& x : parts) {
    if (x.shape[axis] == 0) continue;
    const Value sources = b.sub(p.counts(room), p.scalar(offset));
    whole = whole ? b.where(p.inside(whole, axis, offset), whole, picked(b, x.value, axis, sources))
                  : p.resized(x.value, axis, room);
    offset = offset + x.shape[axis];
  }
  // Attention would mask a cache next. Doing so here saves storing it twice.
  if (is_cache) {
    whole = masked(p, {whole, shape}, {axis}, 0);
    p.note_zeros(whole, axis, shape[axis]);
  }
  return p.padded(whole, shape);
}

Value padded_axis(Padder& p, const Padded& x, int64_t axis, const Size& before, const Size& total,
                  std::string_view mode, Value fill) {
  Builder& b = p.builder();
  const Size& size = x.shape[axis];
  const int64_t room = p.capacity(total);
  const Value sources = b.sub(p.counts(room), p.scalar(before));
  const Value last = p.scalar(size - 1);
  if (mode == "edge") return picked(b, x.value, axis, b.min(sources, last));
  if (mode == "reflect") {
    const Value distance = b.apply(Fn::Abs, {b.sub(last, b.apply(Fn::Abs, {sources}))});
    return picked(b, x.value, axis, b.sub(last, distance));
  }
  Value moved;
  if (const std::optional<int64_t> front = before.constant(); front && *front >= 0) {
    Shape pads(x.rank());
    pads[axis] = *front;
    moved = p.resized(b.pad(x.value, pads, Shape(x.rank())), axis, room);
  } else {
    moved = picked(b, x.value, axis, sources);
  }
  const Value is_true = b.apply(Fn::And, {b.less_equal(0.0, sources), b.less_equal(sources, last)});
  return b.where(along(b, is_true, axis, x.rank()), moved, fill);
}

Items pad(Padder& p, const Site& op) {
  Builder& b = p.builder();
  Padded x = operand(p, op, 0);
  const Sizes pads = listed(p, op, 1, op.find("paddings") ? "paddings" : "pads");
  const int64_t count = std::ssize(pads) / 2;
  const std::string_view mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "wrap" || pads.size() % 2 != 0 || (!op.has(3) && count != x.rank()) ||
      (op.has(2) && op.items()[2].dynamic)) {
    Padder::refuse(op.items());
  }
  const Axes axes = affected_axes(p, op, count, x.rank());
  const Value fill = op.has(2) && b.type(op[2]).count() > 0
                         ? as_scalar(b, op[2])
                         : b.scalar(op.number("value", 0), b.dtype(x.value));
  for (int64_t i = 0; i < count; ++i) {
    const Size size = x.shape[axes[i]];
    const Size total = pads[i] + size + pads[count + i];
    if (pads[i] == 0 && pads[count + i] == 0) continue;
    const auto is_covered = [&](const Size& amount) {
      return mode == "constant" ||
             (p.less_equal(0, amount) && (mode == "edge" || p.less_equal(amount, size - 1)));
    };
    if (size == 0 || !p.less_equal(1, total) || !is_covered(pads[i]) ||
        !is_covered(pads[count + i])) {
      Padder::refuse(op.items());
    }
    x.value = padded_axis(p, x, axes[i], pads[i], total, mode, fill);
    x.shape[axes[i]] = total;
  }
  return p.padded(x.value, x.shape);
}

}  // namespace

Rules slicing_rules() {
  return {{"Concat", concat}, {"Pad", pad}, {"Slice", slice}, {"Split", split}};
}

}  // namespace netlap::onnx
