#include "models/onnx/padding/masks.h"

#include <algorithm>
#include <cmath>

#include "graph/passes/match.h"
#include "models/onnx/shapes.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"

namespace netlap::onnx {
namespace {

/// How many nodes a search looks back through.
constexpr int kMostDepth = 12;

/// An operand of a node, and one of its axes.
struct Source {
  size_t input = 0;
  int64_t axis = 0;
};

/// Where `axis` comes from, if the node keeps the positions along it and turns zeros into zeros.
std::optional<Source> zero_source(const Builder& b, const Node& node, int64_t axis) {
  if (const auto* transpose = node.as<Transpose>()) return Source{0, transpose->order[axis]};
  const Shape& to = node.types[0].shape;
  if (node.as<Reshape>()) {
    const Shape& from = b.shape(node.input(0));
    for (int64_t i = 0; i < std::ssize(from); ++i) {
      if (from[i] == to[axis] && element_count(part(from, i)) == element_count(part(to, axis))) {
        return Source{0, i};
      }
    }
    return std::nullopt;
  }
  if (node.as<Broadcast>() && b.shape(node.input(0))[axis] == to[axis]) return Source{0, axis};
  if (const auto* slice = node.as<Slice>()) {
    if (slice->starts[axis] == 0 && slice->steps[axis] == 1) return Source{0, axis};
  }
  const auto* pointwise = node.as<Pointwise>();
  if (!pointwise) return std::nullopt;
  if (pointwise->fn == Fn::Cast) return Source{0, axis};
  const auto is_factor = [&](size_t input) {
    return std::isnormal(b.scalar_value(node.input(input)).value_or(0));
  };
  if (pointwise->fn == Fn::Mul && is_factor(0)) return Source{1, axis};
  if ((pointwise->fn == Fn::Mul || pointwise->fn == Fn::Div) && is_factor(1))
    return Source{0, axis};
  return std::nullopt;
}

/// The node once more, with one other operand.
Value with_operand(Builder& b, const Node& node, size_t input, Value value) {
  Values inputs = node.inputs;
  inputs[input] = value;
  const Origin current = b.origin();
  b.set_origin(node.origin);
  const Value result = b.emit(node.op, inputs);
  b.set_origin(current);
  return result;
}

/// Masks before any views and factors, so that the passes still find those next to their product.
Value zeroed(Padder& p, Value x, int64_t axis, const Size& size, int depth = kMostDepth) {
  Builder& b = p.builder();
  const Node& node = b.producer(x);
  // A softmax's zeros are NaN in a row of NaN, which only a product may overlook.
  if (p.has_zeros(x, axis, size) && !node.as<Softmax>()) return x;
  if (const std::optional<Source> source = zero_source(b, node, axis); source && depth > 0) {
    const Value inner = node.input(source->input);
    // Masking before a Slice would mask more than is needed.
    if (!node.as<Slice>() || p.has_zeros(inner, axis, size)) {
      return with_operand(b, node, source->input, zeroed(p, inner, source->axis, size, depth - 1));
    }
  }
  const Value result = b.where(p.inside(x, axis, size), x, 0.0);
  p.note_zeros(result, axis, size);
  return result;
}

/// Whether `x` is the weights of a masked softmax, each row of which is zero in the padding or NaN
/// throughout.
bool is_weights(Padder& p, Value x, int64_t axis, const Size& size, int depth = kMostDepth) {
  const Builder& b = p.builder();
  const Node& node = b.producer(x);
  if (node.as<Softmax>()) return p.has_zeros(x, axis, size);
  if (depth == 0) return false;
  if (const std::optional<Source> source = zero_source(b, node, axis)) {
    return is_weights(p, node.input(source->input), source->axis, size, depth - 1);
  }
  // Exporters replace a row of NaN by zeros, with a test of the weights or of the whole row.
  if (!applying(b, Fn::Where, x) || b.scalar_value(node.input(1)) != 0) return false;
  const Node* negation = applying(b, Fn::Xor, node.input(0));
  const Node* test = negation ? applying(b, Fn::Equal, negation->input(0)) : nullptr;
  const bool by_row = (test && test->inputs == Values(2, node.input(2))) ||
                      b.shape(b.unbroadcast(node.input(0)))[axis] == 1;
  return by_row && is_weights(p, node.input(2), axis, size, depth - 1);
}

/// Rebuilds the steps from a product to a softmax, with the padding of the last axis masked in
/// their small operands. Each function gives nothing if it finds no product.
class Scores {
 public:
  Scores(Padder& p, Size size) : p_(p), b_(p.builder()), size_(std::move(size)) {}

  /// With -inf in the padding.
  std::optional<Value> hidden(Value x) {
    const Node& node = b_.producer(x);
    if (node.as<Reshape>() && keeps_last_axis(node)) {
      const std::optional<Value> inner = hidden(node.input(0));
      return inner ? std::optional(with_operand(b_, node, 0, *inner)) : std::nullopt;
    }
    if (applying(b_, Fn::Add, x)) return sum(node, -HUGE_VAL, kMostDepth);
    const std::optional<Value> rest = bounded(x, kMostDepth);
    if (!rest) return std::nullopt;
    return b_.add(*rest, filled(b_.full(b_.type(x), 0), -HUGE_VAL));
  }

 private:
  bool keeps_last_axis(const Node& node) const {
    const std::optional<Source> source = zero_source(b_, node, node.types[0].rank() - 1);
    return source && source->axis == b_.rank(node.input(source->input)) - 1;
  }

  Value filled(Value x, double fill) {
    return b_.where(p_.inside(x, b_.rank(x) - 1, size_), x, fill);
  }

  std::optional<Value> sum(const Node& node, double fill, int depth) {
    for (size_t side = 0; side < 2; ++side) {
      if (const std::optional<Value> rest = bounded(node.input(side), depth - 1)) {
        return b_.add(*rest, filled(node.input(1 - side), fill));
      }
    }
    return std::nullopt;
  }

  /// With neither NaN nor +inf in the padding, unless a query has one, which spoils its row anyway.
  std::optional<Value> bounded(Value x, int depth) {
    const Node& node = b_.producer(x);
    if (depth == 0 || !is_float(b_.dtype(x))) return std::nullopt;
    if (node.as<MatMul>()) {
      const Value keys = node.input(1);
      return with_operand(b_, node, 1, zeroed(p_, keys, b_.rank(keys) - 1, size_));
    }
    if (applying(b_, Fn::Add, x)) return sum(node, 0, depth);
    if (applying(b_, Fn::Where, x)) return selected(node, depth);
    if (node.inputs.empty() || !keeps_last_axis(node)) return std::nullopt;
    const size_t input = zero_source(b_, node, b_.rank(x) - 1).value_or(Source()).input;
    const std::optional<Value> inner = bounded(node.input(input), depth - 1);
    return inner ? std::optional(with_operand(b_, node, input, *inner)) : std::nullopt;
  }

  /// A masked fill, which keeps the zero product in the padding.
  std::optional<Value> selected(const Node& node, int depth) {
    for (size_t side = 1; side <= 2; ++side) {
      if (!b_.scalar_value(node.input(3 - side))) continue;
      const std::optional<Value> rest = bounded(node.input(side), depth - 1);
      if (!rest) continue;
      Values inputs = node.inputs;
      inputs[0] = filled(inputs[0], side == 1 ? 1 : 0);
      inputs[side] = *rest;
      return b_.emit(node.op, inputs);
    }
    return std::nullopt;
  }

  Padder& p_;
  Builder& b_;
  Size size_;
};

}  // namespace

Value masked(Padder& p, const Padded& x, const Axes& axes, const Tensor& fill) {
  Builder& b = p.builder();
  Value value = x.value;
  for (const int64_t axis : axes) {
    if (!x.is_dynamic(axis)) continue;
    value = b.where(p.inside(value, axis, x.shape[axis]), value, b.constant(fill));
  }
  return value;
}

Value masked(Padder& p, const Padded& x, const Axes& axes, double fill) {
  return masked(p, x, axes, Tensor::full({p.builder().dtype(x.value), {}}, fill));
}

Value summable(Padder& p, const Padded& x, int64_t axis) {
  if (!x.is_dynamic(axis) || is_weights(p, x.value, axis, x.shape[axis])) return x.value;
  return zeroed(p, x.value, axis, x.shape[axis]);
}

Value hidden_from_softmax(Padder& p, const Padded& scores, int64_t axis) {
  if (!scores.is_dynamic(axis)) return scores.value;
  const std::optional<Value> rebuilt =
      axis == scores.rank() - 1 ? Scores(p, scores.shape[axis]).hidden(scores.value) : std::nullopt;
  return rebuilt ? *rebuilt : masked(p, scores, {axis}, -HUGE_VAL);
}

}  // namespace netlap::onnx
