#include "models/onnx/conversion.h"

#include <cmath>

#include "models/onnx/shapes.h"

namespace netlap::onnx {
namespace {

Value to_4_bits(Builder& b, Value x, DType to) {
  const Value whole = is_float(b.dtype(x)) ? b.apply(Fn::Round, {b.widen(x)}) : x;
  const double lowest = range_of(to).lowest;
  const Value low_bits = b.apply(Fn::And, {b.sub(b.cast(whole, DType::I8), lowest), 15.0});
  return b.cast(b.add(low_bits, lowest), to);
}

Value to_8_bit_float(Builder& b, Value x, DType to) {
  const bool is_e4m3 = to == DType::F8E4M3 || to == DType::F8E4M3Fnuz;
  const double highest = range_of(to).highest;
  const double tie = highest + std::ldexp(0.5, std::ilogb(highest) - (is_e4m3 ? 3 : 2));
  const Value size = b.apply(Fn::Abs, {x});
  // The tie goes to the even pattern, which only in E4M3 is that of the largest value.
  const Value overflows = to == DType::F8E4M3 ? b.less(tie, size) : b.less_equal(tie, size);
  return b.cast(b.where(overflows, b.mul(x, to == DType::F8E5M2 ? HUGE_VAL : NAN), x), to);
}

}  // namespace

Value convert(Builder& b, Value x, DType to, bool saturating) {
  if (is_4_bit(to) && b.dtype(x) != to) return to_4_bits(b, x, to);
  if (!is_8_bit_float(to) || b.dtype(x) == to) return b.cast(x, to);
  if (!saturating) return to_8_bit_float(b, b.cast(x, DType::F32), to);
  // A cast saturates by itself, except that it keeps the infinities of E5M2.
  return to == DType::F8E5M2 ? saturate(b, b.cast(x, DType::F32), to) : b.cast(x, to);
}

}  // namespace netlap::onnx
