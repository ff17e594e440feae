#pragma once

#include "ops/primitives/op.h"

namespace netlap {

/// The types that a scalar function takes.
enum class Domain : uint8_t { Float, Number, Bits, Integer, Any };

// One row a function: its enumerator, its name in runtime/tensor/scalar_math.h, which is both its
// CPU and its GPU form, its arity and its domain. Cast, Where, Uniform and Saturate mix types
// and are not listed.
// clang-format off
#define NETLAP_SCALAR_FUNCTIONS(X) \
  X(Neg, neg, 1, Number)      X(Abs, abs, 1, Number)       X(Sign, sign, 1, Number) \
  X(Relu, relu, 1, Number)    X(Floor, floor, 1, Float)    X(Ceil, ceil, 1, Float) \
  X(Round, round, 1, Float)   X(Sqrt, sqrt, 1, Float)      X(Exp, exp, 1, Float) \
  X(Expm1, expm1, 1, Float)   X(Log, log, 1, Float)        X(Log1p, log1p, 1, Float) \
  X(Sin, sin, 1, Float)       X(Cos, cos, 1, Float)        X(Tan, tan, 1, Float) \
  X(Asin, asin, 1, Float)     X(Acos, acos, 1, Float)      X(Atan, atan, 1, Float) \
  X(Sinh, sinh, 1, Float)     X(Cosh, cosh, 1, Float)      X(Tanh, tanh, 1, Float) \
  X(Asinh, asinh, 1, Float)   X(Acosh, acosh, 1, Float)    X(Atanh, atanh, 1, Float) \
  X(Erf, erf, 1, Float)       X(Sigmoid, sigmoid, 1, Float) \
  X(Gelu, gelu, 1, Float)     X(GeluTanh, gelu_tanh, 1, Float) \
  X(GeluSlope, gelu_slope, 1, Float)                       X(GeluTanhSlope, gelu_tanh_slope, 1, Float) \
  X(Add, add, 2, Number)      X(Sub, sub, 2, Number)       X(Mul, mul, 2, Number) \
  X(Div, div, 2, Number)      X(Rem, rem, 2, Number)       X(Pow, pow, 2, Number) \
  X(Min, min, 2, Any)         X(Max, max, 2, Any) \
  X(And, bit_and, 2, Bits)    X(Or, bit_or, 2, Bits)       X(Xor, bit_xor, 2, Bits) \
  X(ShiftLeft, shift_left, 2, Integer)                     X(ShiftRight, shift_right, 2, Integer) \
  X(Equal, equal, 2, Any)     X(Less, less, 2, Any)        X(LessEqual, less_equal, 2, Any)
// clang-format on

enum class Fn : uint8_t {
#define NETLAP_ENUMERATOR(Name, function, arity, domain) Name,
  NETLAP_SCALAR_FUNCTIONS(NETLAP_ENUMERATOR)
#undef NETLAP_ENUMERATOR
      Cast,
  Where,     ///< (bool, T, T)
  Uniform,   ///< (i64 key, i64 index) to an f32 in [0, 1)
  Saturate,  ///< an f32 to the nearest u8 or i8; ties go to even, and NaN gives 0
};

struct FnInfo {
  std::string_view name;
  int arity = 1;
  Domain domain = Domain::Any;
};

const FnInfo& info_of(Fn fn);

constexpr bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Float: return is_float(dtype);
    case Domain::Number: return dtype != DType::Bool;
    case Domain::Bits: return !is_float(dtype);
    case Domain::Integer: return !is_float(dtype) && dtype != DType::Bool;
    case Domain::Any: break;
  }
  return true;
}

constexpr bool is_comparison(Fn fn) {
  return fn == Fn::Equal || fn == Fn::Less || fn == Fn::LessEqual;
}

/// Whether a zero second operand is a Fault::DivisionByZero.
constexpr bool divides_integers(Fn fn, DType dtype) {
  return (fn == Fn::Div || fn == Fn::Rem) && !is_float(dtype);
}

/// A scalar function of operands of one shape. 16-bit floats are computed in FP32, and a result
/// that stays inside a fused kernel is rounded only by an explicit Cast.
struct Pointwise {
  static constexpr std::string_view kName = "Pointwise";
  Fn fn = Fn::Cast;
  DType to = DType::F32;  ///< for Cast and Saturate

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// The order of the largest operand, which an op that takes any strides gives its result too.
Axes dominant_order(std::span<const View> inputs);

}  // namespace netlap
