#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace netlap {

/// IEEE binary16, for storage. Arithmetic happens in float. Conversion rounds to nearest even.
struct Half {
  uint16_t bits = 0;

  Half() = default;

  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 makes the float unit do the rounding to a multiple of 2^-24.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    uint32_t result = magnitude < 0x38800000U ? subnormal : normal;
    result = magnitude >= 0x47800000U ? 0x7c00U : result;
    result = magnitude > 0x7f800000U ? 0x7e00U : result;
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
  }

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    const uint32_t sign = (bits & 0x8000U) << 16;
    return std::bit_cast<float>((magnitude < 0x400U ? subnormal : normal) | sign);
  }
};

/// The upper half of a float, for storage. Conversion rounds to nearest even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
    bits = static_cast<uint16_t>(std::isnan(value) ? 0x7fc0U : rounded);
  }

  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace netlap
