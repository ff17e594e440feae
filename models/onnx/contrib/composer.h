#pragma once

#include <variant>

#include "models/onnx/operators.h"

// Operators outside the standard are written as expressions of standard ones. They thereby get
// those operators' primitives, gradients and rules for capacities, and need none of their own.
namespace netlap::onnx {

class Composer;
class Expr;

/// A tensor, or a number that takes the type of the last tensor beside it.
using Operand = std::variant<Expr, double, int, int64_t>;
using Operands = std::vector<Operand>;
using Exprs = std::vector<Expr>;

/// A tensor inside a composed operator, or nothing. Negative axes count from the end.
class Expr {
 public:
  Expr() = default;
  Expr(const Composer& composer, Item item) : composer_(&composer), item_(std::move(item)) {}

  explicit operator bool() const { return bool(item_.tensor); }
  const Composer& composer() const { return *composer_; }
  const Item& item() const { return item_; }

  DType dtype() const;
  int64_t rank() const;
  /// Whether the axis has this size at all lengths that the plan serves.
  bool has_size(int64_t axis, int64_t size) const;
  /// The size of an axis. Asking for it keeps the axis from being planned for a capacity.
  int64_t size(int64_t axis) const;
  /// The size of an axis that may vary, as an i64 scalar.
  Expr length(int64_t axis) const;
  /// The i64 vector 0, 1, ... that is as long as the axis.
  Expr positions(int64_t axis) const;

  /// A standard operator with this as its only input.
  Expr apply(const std::string& op, Attributes attributes = {}) const;
  Expr cast(DType to) const;
  /// A size of 0 keeps that of the same axis, and -1 takes the rest.
  Expr reshape(const Operands& shape) const;
  Expr expand(const Operands& shape) const;
  Expr transpose(const Axes& order) const;
  Expr unsqueeze(const Axes& axes) const;
  Expr slice(int64_t axis, const Operand& begin, const Operand& end, int64_t step = 1) const;
  /// ONNX's Gather. A single number removes the axis.
  Expr take(const Operand& indices, int64_t axis = 0) const;
  Expr reduce(const std::string& op, const Axes& axes, bool keeps_axes) const;
  Expr channels_first() const;
  Expr channels_last() const;

 private:
  const Composer* composer_ = nullptr;
  Item item_;
};

/// Standard operators. At least one operand is a tensor, and one that is nothing is left out.
Exprs call_all(const std::string& op, const Operands& inputs, size_t outputs,
               Attributes attributes = {});
Expr call(const std::string& op, const Operands& inputs, Attributes attributes = {});
Expr concat(const Operands& parts, int64_t axis);
Expr where(const Expr& condition, const Operand& yes, const Operand& no);

/// A term that is nothing adds nothing.
Expr operator+(const Operand& a, const Operand& b);
Expr operator-(const Operand& a, const Operand& b);
Expr operator*(const Operand& a, const Operand& b);
Expr operator/(const Operand& a, const Operand& b);
Expr less(const Operand& a, const Operand& b);
Expr equal(const Operand& a, const Operand& b);

/// The answer to a question about sizes. The plan then serves only lengths with the same answer.
bool holds(const Expr& condition);

Items results(const Exprs& outputs);

/// One node that is being composed.
class Composer {
 public:
  /// Refuses further inputs and other attributes by name, so that no option is ever ignored.
  Composer(Builder& b, const Site& op, size_t inputs,
           const std::vector<std::string_view>& attributes = {});

  Builder& builder() const { return b_; }
  const Site& site() const { return op_; }

  Expr operator[](size_t input) const;
  Expr ranked(size_t input, int64_t least, int64_t most) const;
  /// Nothing if the input is left out.
  Expr optional(size_t input) const { return op_.has(input) ? (*this)[input] : Expr(); }
  /// An integer input that sets a shape, as an i64 scalar that is known while planning.
  Expr size_input(size_t input) const;
  /// The elements of an input that is needed while planning, such as packed weights.
  Tensor stored(size_t input) const;
  /// An attribute that counts something, such as heads.
  int64_t count(std::string_view attribute, std::optional<int64_t> fallback = {}) const;
  /// Those of the node's attributes that are not listed.
  Attributes attributes_but(const std::vector<std::string_view>& dropped) const;

  // Options that are not supported.
  void refuse_input(size_t input, std::string_view name) const;
  void expect_default(std::string_view attribute, const Attribute& value) const;

  Expr constant(Tensor value) const { return {*this, {b_.constant(std::move(value))}}; }
  Expr number(double value, DType dtype) const { return {*this, {b_.scalar(value, dtype)}}; }
  Expr integers(const Shape& values) const;

 private:
  Builder& b_;
  const Site& op_;
};

/// A row of a table of composed operators.
Operator composed(std::string_view name, Items (*import)(Builder& b, const Site& op),
                  std::vector<size_t> settings = {});

}  // namespace netlap::onnx
