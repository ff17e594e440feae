// The derivatives of the scalar functions. All are computed in the widened type.
#include <numbers>

#include "graph/autodiff/rules.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"

namespace netlap {
namespace {

Value gelu_slope(Builder& b, Value x) {
  constexpr double kRoot2 = std::numbers::sqrt2;
  const Value below = b.mul(b.add(b.apply(Fn::Erf, {b.mul(x, 1 / kRoot2)}), 1.0), 0.5);
  const Value density = b.mul(b.exp(b.mul(b.mul(x, x), -0.5)), std::numbers::inv_sqrtpi / kRoot2);
  return b.add(below, b.mul(x, density));
}

Value gelu_tanh_slope(Builder& b, Value x) {
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  const Value square = b.mul(x, x);
  const Value t = b.apply(Fn::Tanh, {b.mul(x, b.add(b.mul(square, kCubic), kLinear))});
  const Value inner_slope = b.add(b.mul(square, 3 * kCubic), kLinear);
  return b.mul(b.add(b.add(t, 1.0), b.mul(b.mul(x, b.sub(1.0, b.mul(t, t))), inner_slope)), 0.5);
}

std::optional<Value> unary_gradient(Builder& b, Fn fn, Value x, Value y, Value dy) {
  const auto of_x = [&](Fn other) { return b.apply(other, {x}); };
  const auto one_plus_square = [&](Value v) { return b.add(b.mul(v, v), 1.0); };
  const auto one_minus_square = [&](Value v) { return b.sub(1.0, b.mul(v, v)); };
  switch (fn) {
    case Fn::Sign:
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round: return Value{};
    case Fn::Neg: return b.neg(dy);
    case Fn::Abs: return b.mul(dy, of_x(Fn::Sign));
    case Fn::Sqrt: return b.div(b.mul(dy, 0.5), y);
    case Fn::Exp: return b.mul(dy, y);
    case Fn::Expm1: return b.mul(dy, b.add(y, 1.0));
    case Fn::Log: return b.div(dy, x);
    case Fn::Log1p: return b.div(dy, b.add(x, 1.0));
    case Fn::Sin: return b.mul(dy, of_x(Fn::Cos));
    case Fn::Cos: return b.neg(b.mul(dy, of_x(Fn::Sin)));
    case Fn::Tan: return b.mul(dy, one_plus_square(y));
    case Fn::Asin: return b.div(dy, b.sqrt(one_minus_square(x)));
    case Fn::Acos: return b.neg(b.div(dy, b.sqrt(one_minus_square(x))));
    case Fn::Atan: return b.div(dy, one_plus_square(x));
    case Fn::Sinh: return b.mul(dy, of_x(Fn::Cosh));
    case Fn::Cosh: return b.mul(dy, of_x(Fn::Sinh));
    case Fn::Tanh: return b.mul(dy, one_minus_square(y));
    case Fn::Asinh: return b.div(dy, b.sqrt(one_plus_square(x)));
    case Fn::Acosh: return b.div(dy, b.sqrt(b.neg(one_minus_square(x))));
    case Fn::Atanh: return b.div(dy, one_minus_square(x));
    case Fn::Erf: return b.mul(dy, b.mul(b.exp(b.neg(b.mul(x, x))), 2 * std::numbers::inv_sqrtpi));
    case Fn::Sigmoid: return b.mul(dy, b.mul(y, b.sub(1.0, y)));
    case Fn::Gelu: return b.mul(dy, gelu_slope(b, x));
    case Fn::GeluTanh: return b.mul(dy, gelu_tanh_slope(b, x));
    default: return std::nullopt;
  }
}

/// The part of `dy` that goes to `larger` in max(larger, smaller). A tie gives each a half.
Value share_of_larger(Builder& b, Value larger, Value smaller, Value dy) {
  return b.where(b.less(larger, smaller), 0.0,
                 b.where(b.equal(larger, smaller), b.mul(dy, 0.5), dy));
}

Values power_gradients(Builder& b, Value base, Value exponent, Value y, Value dy) {
  const Value slope = b.mul(exponent, b.apply(Fn::Pow, {base, b.sub(exponent, 1.0)}));
  const Value is_flat = b.apply(Fn::And, {b.equal(base, 0.0), b.less_equal(0.0, exponent)});
  return {b.where(b.equal(exponent, 0.0), 0.0, b.mul(dy, slope)),
          b.where(is_flat, 0.0, b.mul(dy, b.mul(y, b.log(base))))};
}

std::optional<Values> binary_gradients(Builder& b, Fn fn, Value p, Value q, Value y, Value dy) {
  switch (fn) {
    case Fn::Add: return Values{dy, dy};
    case Fn::Sub: return Values{dy, b.neg(dy)};
    case Fn::Mul: return Values{b.mul(dy, q), b.mul(dy, p)};
    case Fn::Div: return Values{b.div(dy, q), b.neg(b.mul(b.div(dy, q), y))};
    case Fn::Rem: return Values{dy, b.mul(dy, b.apply(Fn::Round, {b.div(b.sub(y, p), q)}))};
    case Fn::Pow: return power_gradients(b, p, q, y, dy);
    case Fn::Max: return Values{share_of_larger(b, p, q, dy), share_of_larger(b, q, p, dy)};
    case Fn::Min: return Values{share_of_larger(b, q, p, dy), share_of_larger(b, p, q, dy)};
    default: return std::nullopt;
  }
}

/// A Norm's result can be computed again from the input that its own gradient reads anyway. Any
/// other input of a Relu would be kept for this alone, while the next layer keeps the output.
Value relu_gradient(const Backward& at) {
  return where_positive(at.b, at.b.producer(at.x()).as<Norm>() ? at.x() : at.y(), at.dy());
}

/// Whether `value` is a sum or a mean of squares or higher powers, as under the root of a norm.
bool is_sum_of_powers(const Builder& b, Value value, int depth = 8) {
  const Node& node = b.producer(value);
  if (depth == 0 || node.inputs.empty()) return false;
  const auto of = [&](size_t input) { return is_sum_of_powers(b, node.input(input), depth - 1); };
  const auto* op = node.as<Pointwise>();
  if (op == nullptr) return (node.op.is_view() || node.as<Reduce>() || node.as<Pool>()) && of(0);
  switch (op->fn) {
    case Fn::Cast: return of(0);
    case Fn::Add: return of(0) && of(1);
    case Fn::Mul: return node.input(0) == node.input(1) || of(0) || of(1);
    case Fn::Div: return of(0);
    // A squared distance that was expanded into products is clamped at zero.
    case Fn::Max:
    case Fn::Where: return b.scalar_value(node.input(1)) == 0;
    case Fn::Pow: return b.scalar_value(node.input(1)).value_or(2) > 1;
    default: return false;
  }
}

/// The slope of a root is infinite at zero, and that of the powers under it is zero, so the chain
/// rule gives NaN for a norm, a distance or a standard deviation of zero. PyTorch takes the
/// subgradient 0 there. Its exporters spell many of these out, so they are found by their form.
Value at_zero_norm(const Backward& at, Fn fn, Value dx) {
  Builder& b = at.b;
  const bool is_root = fn == Fn::Sqrt || (fn == Fn::Pow && b.scalar_value(at.x(1)).value_or(0) < 1);
  if (!is_root || !is_sum_of_powers(b, at.x())) return dx;
  return b.where(b.equal(at.x(), 0.0), 0.0, dx);
}

/// After a 16-bit product, the forward pass stores GELU's slope in place of its operand. The two
/// functions share most of their arithmetic, which limits the product's epilogue in either pass.
Value stored_gelu_slope(const Backward& at, Fn fn) {
  Builder& b = at.b;
  if ((fn != Fn::Gelu && fn != Fn::GeluTanh) || !is_16_bit_float(b.dtype(at.x())) ||
      !b.producer(at.x()).op.traits().chainable) {
    return {};
  }
  const Origin backward = b.origin();
  b.set_origin(at.node.origin);
  const Value slope = b.apply(fn == Fn::Gelu ? Fn::GeluSlope : Fn::GeluTanhSlope, {at.x()});
  b.set_origin(backward);
  return slope;
}

}  // namespace

std::optional<Values> pointwise_gradients(const Backward& at) {
  const auto* op = at.node.as<Pointwise>();
  if (op == nullptr) return std::nullopt;
  Builder& b = at.b;
  if (op->fn == Fn::Cast) return Values{at.dy()};
  if (op->fn == Fn::Relu) return Values{relu_gradient(at)};
  if ((op->fn == Fn::Max || op->fn == Fn::Min) && b.scalar_value(at.x(0))) {
    const Value bound = b.widen(at.x(0));
    const Value x = b.widen(at.x(1));
    const Value inside = op->fn == Fn::Max ? b.less(bound, x) : b.less(x, bound);
    return Values{{}, b.where(inside, b.widen(at.dy()), 0.0)};
  }
  if (op->fn == Fn::Where) {
    return Values{{}, b.where(at.x(), at.dy(), 0.0), b.where(at.x(), 0.0, at.dy())};
  }
  if (const Value slope = stored_gelu_slope(at, op->fn)) {
    return Values{b.mul(b.widen(at.dy()), b.widen(slope))};
  }
  const Value x = b.widen(at.x());
  const Value y = b.widen(at.y());
  const Value dy = b.widen(at.dy());
  std::optional<Values> found;
  if (at.node.inputs.size() == 2) {
    found = binary_gradients(b, op->fn, x, b.widen(at.x(1)), y, dy);
  } else if (const std::optional<Value> dx = unary_gradient(b, op->fn, x, y, dy)) {
    found = Values{*dx};
  }
  if (found) found->front() = at_zero_norm(at, op->fn, found->front());
  return found;
}

}  // namespace netlap
