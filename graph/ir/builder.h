#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <variant>

#include "graph/ir/graph.h"
#include "ops/cpu/evaluate.h"
#include "ops/primitives/pointwise.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// An operand of a pointwise function: a value, or a number that takes the other operands' type.
using Term = std::variant<Value, double>;

/// Adds nodes to a graph. Each is typed, put in canonical form, folded if its inputs are constant,
/// and shared with an equal earlier one, so what comes back may be any value that equals what was
/// asked for. A mismatch throws an InputError. Axes are never negative.
class Builder {
 public:
  Builder() = default;
  /// Goes on with an existing graph, whose values stay valid.
  explicit Builder(Graph graph);

  /// The graph, without its dead nodes. Values from before no longer apply to it.
  Graph finish() &&;
  const Graph& graph() const { return graph_; }

  /// The origin of the nodes added from now on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  // Queries. The references outlast additions.
  const Node& producer(Value value) const { return graph_.producer(value); }
  const TensorType& type(Value value) const { return graph_.type(value); }
  const Shape& shape(Value value) const { return type(value).shape; }
  DType dtype(Value value) const { return type(value).dtype; }
  int64_t rank(Value value) const { return type(value).rank(); }
  bool is_constant(Value value) const { return known_.at(value).has_value(); }
  /// The elements of a constant or of a view of one.
  std::optional<Tensor> constant_value(Value value) const;
  /// The number that a constant holds if it is one element, repeated or not.
  std::optional<double> scalar_value(Value value) const;
  /// The same if the elements are stored one by one, but are all equal. This reads them all.
  std::optional<double> uniform_value(Value value) const;
  /// What `value` is a Broadcast of, or else itself.
  Value unbroadcast(Value value) const;

  // Any primitive.
  Values emit_all(const Op& op, const Values& inputs);
  Value emit(const Op& op, const Values& inputs) { return emit_all(op, inputs).front(); }

  // Leaves and roots.
  Value input(std::string name, TensorType type);
  Value constant(Tensor value);
  Value scalar(double value, DType dtype) { return constant(Tensor::full({dtype, {}}, value)); }
  /// One element, broadcast.
  Value full(const TensorType& type, double value);
  /// i64 of `shape` that counts along `axis`.
  Value iota(const Shape& shape, int64_t axis);
  Value variable(std::string name, Tensor initial, bool trainable);
  void output(std::string name, Value value) { graph_.outputs.push_back({std::move(name), value}); }
  void clear_outputs() { graph_.outputs.clear(); }
  void update(Value variable, Value value);

  // Views.
  Value transpose(Value x, Axes order);
  Value swap_axes(Value x, int64_t a, int64_t b);
  Value reshape(Value x, Shape shape);
  Value squeeze(Value x, const Axes& axes);
  /// `axis` is the new axis's number in the result.
  Value unsqueeze(Value x, int64_t axis);
  /// `size` elements from `start` along one axis.
  Value slice(Value x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
  /// By NumPy's rule, so it may add leading axes.
  Value broadcast(Value x, const Shape& shape);

  // Pointwise. Operands broadcast by NumPy's rule.
  Value apply(Fn fn, const std::vector<Term>& terms);
  Value cast(Value x, DType dtype);
  /// Casts 16-bit floats to FP32.
  Value widen(Value x) { return cast(x, widened(dtype(x))); }
  Value neg(Value x) { return apply(Fn::Neg, {x}); }
  Value exp(Value x) { return apply(Fn::Exp, {x}); }
  Value log(Value x) { return apply(Fn::Log, {x}); }
  Value sqrt(Value x) { return apply(Fn::Sqrt, {x}); }
  Value relu(Value x) { return apply(Fn::Relu, {x}); }
  Value add(Term a, Term b) { return apply(Fn::Add, {a, b}); }
  Value sub(Term a, Term b) { return apply(Fn::Sub, {a, b}); }
  Value mul(Term a, Term b) { return apply(Fn::Mul, {a, b}); }
  Value div(Term a, Term b) { return apply(Fn::Div, {a, b}); }
  Value min(Term a, Term b) { return apply(Fn::Min, {a, b}); }
  Value max(Term a, Term b) { return apply(Fn::Max, {a, b}); }
  Value equal(Term a, Term b) { return apply(Fn::Equal, {a, b}); }
  Value less(Term a, Term b) { return apply(Fn::Less, {a, b}); }
  Value less_equal(Term a, Term b) { return apply(Fn::LessEqual, {a, b}); }
  Value logical_not(Value x) { return apply(Fn::Xor, {x, 1.0}); }
  /// At least one of `a` and `b` must be a Value.
  Value where(Value condition, Term a, Term b) { return apply(Fn::Where, {condition, a, b}); }

  // Reductions keep their axes, with size 1. The axes may come in any order.
  Value reduce(Fn combine, Value x, Axes axes);
  Value sum(Value x, Axes axes) { return reduce(Fn::Add, x, std::move(axes)); }
  /// Sums 16-bit floats in FP32, so the total cannot overflow.
  Value mean(Value x, const Axes& axes);

  /// Zeros before and after, on each axis. A negative amount crops.
  Value pad(Value x, const Shape& before, const Shape& after);
  Value concat(const Values& parts, int64_t axis);
  /// NumPy's matmul: vectors are promoted and leading axes broadcast.
  Value matmul(Value a, Value b);
  /// NumPy's take: `axis` is replaced by the axes of the i64 `indices`.
  Value take(Value data, Value indices, int64_t axis);

 private:
  Values append(const Op& op, const Values& inputs, std::vector<TensorType> types);
  std::optional<Values> fold(const Op& op, const Values& inputs,
                             const std::vector<TensorType>& types);
  void note_constant(int node);

  Graph graph_;
  Origin origin_;
  std::unordered_map<std::string, Values> shared_;
  ValueMap<std::optional<cpu::Strided>> known_;
};

}  // namespace netlap
