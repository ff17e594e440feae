#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "runtime/tensor/half.h"

namespace netlap {

enum class DType : uint8_t { Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64 };

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_signed(DType dtype) { return dtype >= DType::I8; }

/// The type in which arithmetic on `dtype` is done: F32 for the 16-bit floats, else itself.
constexpr DType widened(DType dtype) { return is_16_bit_float(dtype) ? DType::F32 : dtype; }

/// Calls `f(T{})` with the C++ type of `dtype`.
template <class F>
constexpr decltype(auto) dispatch(DType dtype, F&& f) {
  switch (dtype) {
    case DType::Bool: return f(bool{});
    case DType::U8: return f(uint8_t{});
    case DType::U16: return f(uint16_t{});
    case DType::U32: return f(uint32_t{});
    case DType::U64: return f(uint64_t{});
    case DType::I8: return f(int8_t{});
    case DType::I16: return f(int16_t{});
    case DType::I32: return f(int32_t{});
    case DType::I64: return f(int64_t{});
    case DType::F16: return f(Half{});
    case DType::BF16: return f(BFloat16{});
    case DType::F32: return f(float{});
    case DType::F64: break;
  }
  return f(double{});
}

template <class T>
constexpr DType dtype_of() {
  auto dtype = DType::Bool;
  while (!dispatch(dtype, []<class U>(U) { return std::is_same_v<T, U>; })) {
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  return dtype;
}

/// The C++ counterpart of `widened`.
template <class T>
using Widened = std::conditional_t<std::is_class_v<T>, float, T>;

constexpr int64_t size_of(DType dtype) {
  return dispatch(dtype, []<class T>(T) { return static_cast<int64_t>(sizeof(T)); });
}

/// "f32", "bf16", "i64", "bool".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace netlap
