#include "graph/ir/canonicalize.h"

#include <algorithm>

#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

bool is_empty(const TensorType& type) { return type.count() == 0; }

/// Moves a view of a Broadcast before it.
Found view_before_broadcast(Builder& b, const Op& op, Value x, const Shape& shape) {
  const Value small = b.unbroadcast(x);
  if (small == x) return std::nullopt;
  if (op.as<Broadcast>()) return b.broadcast(small, shape);
  const std::optional<View> view = op.view(View::row_major(b.type(small)).broadcast(b.shape(x)));
  if (!view) return std::nullopt;
  Shape distinct = shape;
  for (size_t i = 0; i < shape.size(); ++i) distinct[i] = view->strides[i] == 0 ? 1 : shape[i];
  if (const auto* slice = op.as<Slice>()) {
    Slice narrow{slice->starts, slice->steps, distinct};
    for (size_t i = 0; i < shape.size(); ++i) narrow.starts[i] *= b.shape(small)[i] == 1 ? 0 : 1;
    return b.broadcast(b.emit(narrow, {small}), shape);
  }
  return b.broadcast(op.as<Reshape>() ? b.reshape(small, distinct) : b.emit(op, {small}), shape);
}

Found simplify_transpose(Builder& b, const Transpose& op, Value x) {
  if (std::ranges::is_sorted(op.order)) return x;
  const Node& source = b.producer(x);
  const auto* inner = source.as<Transpose>();
  if (!inner) return std::nullopt;
  return b.transpose(source.input(0), permuted(inner->order, op.order));
}

Found simplify_slice(Builder& b, const Slice& op, Value x) {
  const auto forward = [](int64_t step) { return step > 0; };
  if (op.shape == b.shape(x) && std::ranges::all_of(op.steps, forward)) return x;
  const Node& source = b.producer(x);
  const auto* inner = source.as<Slice>();
  if (!inner) return std::nullopt;
  return b.emit(op.after(*inner), {source.input(0)});
}

Found simplify_view(Builder& b, const Op& op, Value x, const Shape& shape) {
  Found found;
  if (const auto* transpose = op.as<Transpose>()) {
    found = simplify_transpose(b, *transpose, x);
  } else if (const auto* slice = op.as<Slice>()) {
    found = simplify_slice(b, *slice, x);
  } else if (shape == b.shape(x)) {
    found = x;
  } else if (op.as<Reshape>() && b.producer(x).as<Reshape>()) {
    found = b.reshape(b.producer(x).input(0), shape);
  }
  return found ? found : view_before_broadcast(b, op, x, shape);
}

/// Whether the node is a Cast that loses nothing.
bool widens(const Builder& b, const Node& node) {
  const auto* cast = node.as<Pointwise>();
  if (!cast || cast->fn != Fn::Cast) return false;
  const DType from = b.dtype(node.input(0));
  return from == DType::Bool ||
         (is_float(from) && is_float(cast->to) && size_of(cast->to) > size_of(from));
}

/// `x` in the type `to`, if it is no more than `views` views away from having been widened from it.
Found before_widening(Builder& b, DType to, Value x, int views) {
  const Node& source = b.producer(x);
  if (widens(b, source) && b.dtype(source.input(0)) == to) return source.input(0);
  if (views == 0 || !source.op.is_view()) return std::nullopt;
  const Found narrow = before_widening(b, to, source.input(0), views - 1);
  if (!narrow) return std::nullopt;
  const Origin current = b.origin();
  b.set_origin(source.origin);
  const Value viewed = b.emit(source.op, {*narrow});
  b.set_origin(current);
  return viewed;
}

Found simplify_cast(Builder& b, DType to, Value x) {
  constexpr int kMostViews = 8;
  if (b.dtype(x) == to) return x;
  if (widens(b, b.producer(x))) return b.cast(b.producer(x).input(0), to);
  return before_widening(b, to, x, kMostViews);
}

Found simplify_arithmetic(Builder& b, const Pointwise& op, const Values& in) {
  const auto is = [&](size_t operand, double number) {
    return b.scalar_value(in[operand]) == number;
  };
  switch (op.fn) {
    case Fn::Cast: return simplify_cast(b, op.to, in[0]);
    case Fn::Add:
    case Fn::Mul: {
      const double neutral = op.fn == Fn::Mul ? 1 : 0;
      if (is(0, neutral)) return in[1];
      return is(1, neutral) ? Found(in[0]) : std::nullopt;
    }
    case Fn::Sub: return is(1, 0) ? Found(in[0]) : std::nullopt;
    case Fn::Div: return is(1, 1) ? Found(in[0]) : std::nullopt;
    case Fn::Pow:
      if (is(1, 2)) return b.mul(in[0], in[0]);
      if (is(1, 3)) return b.mul(b.mul(in[0], in[0]), in[0]);
      return is(1, 1) ? Found(in[0]) : std::nullopt;
    case Fn::Where:
      if (is(0, 1) || in[1] == in[2]) return in[1];
      return is(0, 0) ? Found(in[2]) : std::nullopt;
    default: return std::nullopt;
  }
}

Found apply_before_broadcast(Builder& b, const Op& op, const Values& inputs, const Shape& shape) {
  Shape distinct;
  for (const Value input : inputs) {
    distinct = broadcast_shapes(distinct, b.shape(b.unbroadcast(input)));
  }
  if (distinct == shape) return std::nullopt;
  Values small;
  for (const Value input : inputs) small.push_back(b.broadcast(b.unbroadcast(input), distinct));
  return b.broadcast(b.emit(op, small), shape);
}

Found simplify_reduce(Builder& b, const Reduce& op, Value x, const TensorType& result) {
  if (is_empty(b.type(x))) {
    return b.broadcast(b.constant(identity_of(op.combine, result.dtype)), result.shape);
  }
  Axes axes = op.axes;
  std::erase_if(axes, [&](int64_t axis) { return b.shape(x)[axis] == 1; });
  if (axes.empty()) return x;
  return axes == op.axes ? std::nullopt : Found(b.reduce(op.combine, x, axes));
}

Found simplify_concat(Builder& b, const Concat& op, const Values& inputs) {
  Values parts = inputs;
  std::erase_if(parts, [&](Value part) { return is_empty(b.type(part)); });
  if (parts.size() == 1) return parts[0];
  return parts == inputs ? std::nullopt : Found(b.concat(parts, op.axis));
}

Found simplify(Builder& b, const Op& op, const Values& inputs, const TensorType& result) {
  if (op.is_view()) return simplify_view(b, op, inputs[0], result.shape);
  if (const auto* pointwise = op.as<Pointwise>()) {
    const Found found = simplify_arithmetic(b, *pointwise, inputs);
    return found ? found : apply_before_broadcast(b, op, inputs, result.shape);
  }
  if (const auto* reduce = op.as<Reduce>()) return simplify_reduce(b, *reduce, inputs[0], result);
  if (const auto* concat = op.as<Concat>()) return simplify_concat(b, *concat, inputs);
  if (op.as<Pad>() && b.shape(inputs[0]) == result.shape) return inputs[0];
  if (op.as<Scatter>() && is_empty(b.type(inputs[1]))) return inputs[0];
  // What is left is padding of nothing, or a sum of no products. Epilogues are attached later.
  const bool from_nothing = std::ranges::any_of(b.graph().types(inputs), is_empty);
  return from_nothing ? Found(b.full(result, 0)) : std::nullopt;
}

}  // namespace

std::optional<Values> canonicalize(Builder& b, const Op& op, const Values& inputs, Types results) {
  if (is_empty(results[0])) {
    Values empties;
    for (const TensorType& type : results) {
      empties.push_back(is_empty(type) ? b.constant(Tensor(type)) : b.full(type, 0));
    }
    return empties;
  }
  if (results.size() > 1) return std::nullopt;
  if (const Found found = simplify(b, op, inputs, results[0])) return Values{*found};
  return std::nullopt;
}

}  // namespace netlap
