#pragma once

#include <cstdint>
#include <type_traits>

#include "runtime/tensor/dtype.h"

namespace netlap {

/// `value` as a `To`, defined for all values, and as our GPU kernels do it. A float becomes a
/// 64-bit integer first, which saturates, and has only its top bit set for NaN. Narrower ones then
/// wrap, as NumPy's do.
template <class To, class From>
To converted(From value) {
  const auto wide = static_cast<Widened<From>>(value);
  if constexpr (!std::is_floating_point_v<Widened<From>> || !std::is_integral_v<To> ||
                std::is_same_v<To, bool>) {
    return static_cast<To>(static_cast<Widened<To>>(wide));
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    if (wide >= 0x1p64F) return UINT64_MAX;
    if (wide >= 0) return static_cast<uint64_t>(wide);
    return wide < 0 ? 0 : uint64_t{1} << 63;
  } else {
    if (wide >= 0x1p63F) return static_cast<To>(INT64_MAX);
    return static_cast<To>(wide >= -0x1p63F ? static_cast<int64_t>(wide) : INT64_MIN);
  }
}

}  // namespace netlap
