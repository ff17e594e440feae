// The gradients of views and of the ops that move elements without combining them.
#include "graph/autodiff/rules.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

Value slice_gradient(const Slice& op, const Backward& at) {
  Value dy = at.dy();
  Pad pad{op.starts, op.steps, at.b.shape(at.x())};
  for (int64_t axis = 0; axis < std::ssize(op.steps); ++axis) {
    if (op.steps[axis] > 0) continue;
    dy = flipped(at.b, dy, axis);
    pad.starts[axis] += (op.shape[axis] - 1) * op.steps[axis];
    pad.steps[axis] = -op.steps[axis];
  }
  return at.b.emit(pad, {dy});
}

Values concat_gradients(const Concat& op, const Backward& at) {
  Values parts;
  int64_t start = 0;
  for (const Value x : at.node.inputs) {
    const int64_t size = at.b.shape(x)[op.axis];
    parts.push_back(at.b.slice(at.dy(), op.axis, start, size));
    start += size;
  }
  return parts;
}

Value gather_gradient(const Gather& op, const Backward& at) {
  const Value dy = at.b.widen(at.dy());
  const Value zeros = at.b.full({at.b.dtype(dy), at.b.shape(at.x())}, 0);
  return at.b.emit(Scatter{op.axis, Fn::Add}, {zeros, at.x(1), dy});
}

Values replace_gradients(const Scatter& op, const Backward& at) {
  const Value zeros = at.b.full(at.b.type(at.x(2)), 0);
  return {
      at.b.emit(op, {at.dy(), at.x(1), zeros}), {}, at.b.emit(Gather{op.axis}, {at.dy(), at.x(1)})};
}

}  // namespace

std::optional<Values> movement_gradients(const Backward& at) {
  Builder& b = at.b;
  const Node& node = at.node;
  if (node.as<Broadcast>()) return Values{at.dy()};
  if (node.as<Reshape>()) return Values{b.reshape(at.dy(), b.shape(at.x()))};
  if (const auto* op = node.as<Transpose>())
    return Values{b.transpose(at.dy(), inverse(op->order))};
  if (const auto* op = node.as<Slice>()) return Values{slice_gradient(*op, at)};
  if (const auto* op = node.as<Pad>()) {
    return Values{b.emit(Slice{op->starts, op->steps, b.shape(at.x())}, {at.dy()})};
  }
  if (const auto* op = node.as<Concat>()) return concat_gradients(*op, at);
  if (const auto* op = node.as<Gather>()) return Values{gather_gradient(*op, at)};
  if (const auto* op = node.as<Scatter>(); op && !op->combine) return replace_gradients(*op, at);
  return std::nullopt;
}

}  // namespace netlap
