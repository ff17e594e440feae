#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "runtime/base/error.h"
#include "runtime/tensor/float8.h"
#include "runtime/tensor/half.h"

namespace netlap {

// clang-format off
/// U4 and I4 take a whole byte each in memory, and act as U8 and I8 there. Only files pack them.
enum class DType : uint8_t {
  Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64,
  F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, U4, I4,
};
// clang-format on

struct DTypeInfo {
  enum class Kind : uint8_t { Bool, Unsigned, Signed, Float };

  DType dtype;
  std::string_view name;  ///< also its type in GPU kernel code
  Kind kind;
  int bytes;
  DType arithmetic;  ///< the type in which its values are added and multiplied
};

/// One row for each DType. A new type needs a row here and a case in `dispatch`. Formats and
/// libraries refuse it until it has a row in their DTypeCodes.
inline constexpr std::array<DTypeInfo, 19> kDTypes = {{
    {DType::Bool, "bool", DTypeInfo::Kind::Bool, 1, DType::Bool},
    {DType::U8, "u8", DTypeInfo::Kind::Unsigned, 1, DType::U8},
    {DType::U16, "u16", DTypeInfo::Kind::Unsigned, 2, DType::U16},
    {DType::U32, "u32", DTypeInfo::Kind::Unsigned, 4, DType::U32},
    {DType::U64, "u64", DTypeInfo::Kind::Unsigned, 8, DType::U64},
    {DType::I8, "i8", DTypeInfo::Kind::Signed, 1, DType::I8},
    {DType::I16, "i16", DTypeInfo::Kind::Signed, 2, DType::I16},
    {DType::I32, "i32", DTypeInfo::Kind::Signed, 4, DType::I32},
    {DType::I64, "i64", DTypeInfo::Kind::Signed, 8, DType::I64},
    {DType::F16, "f16", DTypeInfo::Kind::Float, 2, DType::F32},
    {DType::BF16, "bf16", DTypeInfo::Kind::Float, 2, DType::F32},
    {DType::F32, "f32", DTypeInfo::Kind::Float, 4, DType::F32},
    {DType::F64, "f64", DTypeInfo::Kind::Float, 8, DType::F64},
    {DType::F8E4M3, "f8e4m3", DTypeInfo::Kind::Float, 1, DType::F32},
    {DType::F8E5M2, "f8e5m2", DTypeInfo::Kind::Float, 1, DType::F32},
    {DType::F8E4M3Fnuz, "f8e4m3fnuz", DTypeInfo::Kind::Float, 1, DType::F32},
    {DType::F8E5M2Fnuz, "f8e5m2fnuz", DTypeInfo::Kind::Float, 1, DType::F32},
    {DType::U4, "u4", DTypeInfo::Kind::Unsigned, 1, DType::U8},
    {DType::I4, "i4", DTypeInfo::Kind::Signed, 1, DType::I8},
}};

constexpr const DTypeInfo& info_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }

constexpr bool is_float(DType dtype) { return info_of(dtype).kind == DTypeInfo::Kind::Float; }
constexpr bool is_16_bit_float(DType dtype) { return is_float(dtype) && info_of(dtype).bytes == 2; }
constexpr bool is_8_bit_float(DType dtype) { return is_float(dtype) && info_of(dtype).bytes == 1; }
constexpr bool is_4_bit(DType dtype) { return dtype == DType::U4 || dtype == DType::I4; }
constexpr bool is_signed(DType dtype) {
  return is_float(dtype) || info_of(dtype).kind == DTypeInfo::Kind::Signed;
}
constexpr int64_t size_of(DType dtype) { return info_of(dtype).bytes; }

/// The type in which arithmetic on `dtype` is done: F32 for the narrower floats, 8 bits for the
/// 4-bit integers, else itself.
constexpr DType widened(DType dtype) { return info_of(dtype).arithmetic; }

/// The least and the greatest finite value of a type, as far as a double can say them.
struct FiniteRange {
  double lowest;
  double highest;
};
FiniteRange range_of(DType dtype);

/// Calls `f(T{})` with the C++ type of `dtype`.
template <class F>
constexpr decltype(auto) dispatch(DType dtype, F&& f) {
  switch (dtype) {
    case DType::Bool: return f(bool{});
    case DType::U4:
    case DType::U8: return f(uint8_t{});
    case DType::U16: return f(uint16_t{});
    case DType::U32: return f(uint32_t{});
    case DType::U64: return f(uint64_t{});
    case DType::I4:
    case DType::I8: return f(int8_t{});
    case DType::I16: return f(int16_t{});
    case DType::I32: return f(int32_t{});
    case DType::I64: return f(int64_t{});
    case DType::F16: return f(Half{});
    case DType::BF16: return f(BFloat16{});
    case DType::F32: return f(float{});
    case DType::F64: return f(double{});
    case DType::F8E4M3: return f(Float8E4M3{});
    case DType::F8E5M2: return f(Float8E5M2{});
    case DType::F8E4M3Fnuz: return f(Float8E4M3Fnuz{});
    case DType::F8E5M2Fnuz: return f(Float8E5M2Fnuz{});
  }
  throw Error("unknown element type");
}

template <class T>
constexpr DType dtype_of() {
  for (const DTypeInfo& row : kDTypes) {
    if (dispatch(row.dtype, []<class U>(U) { return std::is_same_v<T, U>; })) return row.dtype;
  }
  throw Error("this C++ type is not an element type");
}

/// The C++ counterpart of `widened`.
template <class T>
using Widened = std::conditional_t<std::is_class_v<T>, float, T>;

/// "f32", "bf16", "i64", "bool".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace netlap
