#include <cmath>

#include "models/onnx/conversion.h"
#include "models/onnx/operators.h"
#include "models/onnx/tensor_proto.h"

namespace netlap::onnx {
namespace {

/// The second operand of a binary operator. Before opset 7, `axis` says at which of the first
/// operand's axes its own begin; without it, they are the last ones, as in NumPy.
Value second_operand(Builder& b, const Site& op) {
  if (op.opset() >= 7 || !op.find("axis") || !op.flag("broadcast", true)) return op[1];
  const Shape& shape = b.shape(op[1]);
  if (element_count(shape) == 1) return op[1];
  const int64_t spare = b.rank(op[0]) - b.rank(op[1]);
  // Caffe2, where the attribute comes from, writes -1 for its default.
  const int64_t axis = op.integer("axis") == -1 ? spare : op.axis(op[0], 0);
  if (spare == 0) return op[1];
  if (axis < 0 || axis > spare) {
    fail("{} does not fit {} from axis {} on", to_string(b.type(op[1])), to_string(b.type(op[0])),
         op.integer("axis"));
  }
  return b.reshape(op[1], shape + Shape(spare - axis, 1));
}

template <Fn kFn>
Items pointwise(Builder& b, const Site& op) {
  Values inputs = op.tensors();
  if (inputs.size() == 2) inputs[1] = second_operand(b, op);
  return b.apply(kFn, {inputs.begin(), inputs.end()});
}

template <Fn kFn>
Items swapped(Builder& b, const Site& op) {
  return b.apply(kFn, {second_operand(b, op), op[0]});
}

Value fold(Builder& b, Fn fn, const Site& op) {
  Value result = op[0];
  for (const Value next : op.tensors(1)) {
    // With a constant first, Max and Min would not share the gradient of a tie.
    const bool swaps = op.options().training && b.scalar_value(result);
    result = swaps ? b.apply(fn, {next, result}) : b.apply(fn, {result, next});
  }
  return result;
}

template <Fn kFn>
Items variadic(Builder& b, const Site& op) {
  return fold(b, kFn, op);
}

Items mean(Builder& b, const Site& op) {
  return b.div(fold(b, Fn::Add, op), static_cast<double>(op.items().size()));
}

Items reciprocal(Builder& b, const Site& op) { return b.div(1.0, op[0]); }

/// The exponent may be of another type than the base.
Items power(Builder& b, const Site& op) {
  const DType base = b.dtype(op[0]);
  const DType exponent = b.dtype(op[1]);
  DType common = base;
  if (base != exponent && is_float(base)) common = widened(base);
  if (base != exponent && !is_float(base)) common = is_float(exponent) ? DType::F64 : DType::I64;
  const Value y = b.apply(Fn::Pow, {b.cast(op[0], common), b.cast(second_operand(b, op), common)});
  return b.cast(y, base);
}

/// Without fmod, the result has the divisor's sign.
Items modulo(Builder& b, const Site& op) {
  const Value rest = b.apply(Fn::Rem, {op[0], op[1]});
  if (op.flag("fmod") || !is_signed(b.dtype(rest))) return rest;
  const Value opposite = b.where(b.less(op[1], 0.0), b.less(0.0, rest), b.less(rest, 0.0));
  const Value floored = b.where(opposite, b.add(rest, op[1]), rest);
  if (!is_float(b.dtype(rest))) return floored;
  // A zero takes the divisor's sign too. Subtracting from +0 clears its own, and keeps the
  // gradient.
  const Value sign = b.apply(Fn::Sign, {op[1]});
  return b.where(b.equal(rest, 0.0), b.mul(sign, b.sub(0.0, b.mul(b.neg(sign), rest))), floored);
}

Items logical_not(Builder& b, const Site& op) {
  expect_type("the input", b.type(op[0]), {DType::Bool, b.shape(op[0])});
  return b.logical_not(op[0]);
}

Items bitwise_not(Builder& b, const Site& op) {
  return b.apply(Fn::Xor, {op[0], b.cast(b.scalar(-1, DType::I64), b.dtype(op[0]))});
}

Items bit_shift(Builder& b, const Site& op) {
  op.text("direction");  // it has no default
  const bool left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return b.apply(left ? Fn::ShiftLeft : Fn::ShiftRight, {op[0], op[1]});
}

Items is_nan(Builder& b, const Site& op) { return b.logical_not(b.equal(op[0], op[0])); }

Items is_inf(Builder& b, const Site& op) {
  expect_float(b.type(op[0]));
  const auto detect = [&](std::string_view flag, double infinity) {
    return op.flag(flag, true) ? b.equal(op[0], infinity)
                               : b.full({DType::Bool, b.shape(op[0])}, 0);
  };
  return b.apply(Fn::Or,
                 {detect("detect_positive", HUGE_VAL), detect("detect_negative", -HUGE_VAL)});
}

/// Before opset 6, the type is given by name.
Items cast(Builder& b, const Site& op) {
  const auto* name = std::get_if<std::string>(op.find("to"));
  const DType to = name ? dtype_named(*name) : dtype_from(op.integer("to"));
  return convert(b, op[0], to, op.flag("saturate", true));
}

Items cast_like(Builder& b, const Site& op) {
  return convert(b, op[0], b.dtype(op[1]), op.flag("saturate", true));
}

Items bit_cast(Builder& b, const Site& op) {
  const DType from = b.dtype(op[0]);
  const DType to = dtype_from(op.integer("to"));
  if (size_of(to) != size_of(from) || is_4_bit(to) != is_4_bit(from)) {
    fail("{} and {} differ in width", name_of(from), name_of(to));
  }
  if (from == to || (!is_float(from) && !is_float(to))) return convert(b, op[0], to, false);
  return b.constant(Tensor({to, b.shape(op[0])}, op.known(op[0]).memory()));
}

}  // namespace

Operators arithmetic_operators() {
  constexpr Operator::Kind kDiscrete = Operator::Discrete;
  return {
      {"Abs", pointwise<Fn::Abs>},
      {"Acos", pointwise<Fn::Acos>, 7},
      {"Acosh", pointwise<Fn::Acosh>, 9},
      {"Add", pointwise<Fn::Add>},
      {"And", pointwise<Fn::And>, 1, kDiscrete},
      {"Asin", pointwise<Fn::Asin>, 7},
      {"Asinh", pointwise<Fn::Asinh>, 9},
      {"Atan", pointwise<Fn::Atan>, 7},
      {"Atanh", pointwise<Fn::Atanh>, 9},
      {"BitCast", bit_cast, 26, Operator::Planned},
      {"BitShift", bit_shift, 11, kDiscrete},
      {"BitwiseAnd", pointwise<Fn::And>, 18, kDiscrete},
      {"BitwiseNot", bitwise_not, 18, kDiscrete},
      {"BitwiseOr", pointwise<Fn::Or>, 18, kDiscrete},
      {"BitwiseXor", pointwise<Fn::Xor>, 18, kDiscrete},
      {"Cast", cast},
      {"CastLike", cast_like, 15},
      {"Ceil", pointwise<Fn::Ceil>, 1, kDiscrete},
      {"Cos", pointwise<Fn::Cos>, 7},
      {"Cosh", pointwise<Fn::Cosh>, 9},
      {"Div", pointwise<Fn::Div>},
      {"Equal", pointwise<Fn::Equal>, 1, kDiscrete},
      {"Erf", pointwise<Fn::Erf>, 9},
      {"Exp", pointwise<Fn::Exp>},
      {"Expm1", pointwise<Fn::Expm1>, 29},
      {"Floor", pointwise<Fn::Floor>, 1, kDiscrete},
      {"Greater", swapped<Fn::Less>, 1, kDiscrete},
      {"GreaterOrEqual", swapped<Fn::LessEqual>, 12, kDiscrete},
      {"IsInf", is_inf, 10, kDiscrete},
      {"IsNaN", is_nan, 9, kDiscrete},
      {"Less", pointwise<Fn::Less>, 1, kDiscrete},
      {"LessOrEqual", pointwise<Fn::LessEqual>, 12, kDiscrete},
      {"Log", pointwise<Fn::Log>},
      {"Log1p", pointwise<Fn::Log1p>, 29},
      {"Max", variadic<Fn::Max>},
      {"Mean", mean},
      {"Min", variadic<Fn::Min>},
      {"Mod", modulo, 10},
      {"Mul", pointwise<Fn::Mul>},
      {"Neg", pointwise<Fn::Neg>},
      {"Not", logical_not, 1, kDiscrete},
      {"Or", pointwise<Fn::Or>, 1, kDiscrete},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Relu", pointwise<Fn::Relu>},
      {"Round", pointwise<Fn::Round>, 11, kDiscrete},
      {"Sigmoid", pointwise<Fn::Sigmoid>},
      {"Sign", pointwise<Fn::Sign>, 9, kDiscrete},
      {"Sin", pointwise<Fn::Sin>, 7},
      {"Sinh", pointwise<Fn::Sinh>, 9},
      {"Sqrt", pointwise<Fn::Sqrt>},
      {"Sub", pointwise<Fn::Sub>},
      {"Sum", variadic<Fn::Add>},
      {"Tan", pointwise<Fn::Tan>, 7},
      {"Tanh", pointwise<Fn::Tanh>},
      {"Where", pointwise<Fn::Where>, 9},
      {"Xor", pointwise<Fn::Xor>, 1, kDiscrete},
  };
}

}  // namespace netlap::onnx
