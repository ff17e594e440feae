// The 8-bit floats, written once. The host includes this file, and its text is part of every
// generated GPU kernel, so it must stay free of the standard library but for <string.h>.
#ifndef NETLAP_RUNTIME_FLOAT8_H
#define NETLAP_RUNTIME_FLOAT8_H

#ifndef __CUDACC_RTC__
#include <string.h>  // NOLINT(modernize-deprecated-headers): CUDA has memcpy in global scope
#endif

namespace netlap {

/// An 8-bit float, for storage. Arithmetic happens in float. Conversion rounds to nearest even and
/// saturates, except that infinity stays infinity in the one format that has it. Every value
/// therefore survives a round trip through float.
///
/// The `Fnuz` formats have an exponent bias that is larger by one, and their only NaN is where the
/// negative zero would be.
template <int Mantissa, bool Fnuz>
struct Float8 {
  static constexpr unsigned kBias = (1U << (6 - Mantissa)) - (Fnuz ? 0 : 1);
  static constexpr bool kHasInfinity = Mantissa == 2 && !Fnuz;
  /// The bits of the largest finite value.
  static constexpr unsigned kLargest = Fnuz ? 0x7f : (kHasInfinity ? 0x7b : 0x7e);

  unsigned char bits;

  Float8() = default;

  explicit Float8(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    if constexpr (Mantissa == 3 && !Fnuz) {
      unsigned short pair;
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
      bits = static_cast<unsigned char>(pair);
    } else {
      bits = encode(value);
    }
#else
    bits = encode(value);
#endif
  }

  operator float() const {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    if constexpr (Mantissa == 3 && !Fnuz) {
      float value;
      asm("{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1;"
          "  mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; }"
          : "=f"(value)
          : "h"(static_cast<unsigned short>(bits)));
      return value;
    } else {
      return decode(bits);
    }
#else
    return decode(bits);
#endif
  }

 private:
  static constexpr int kDropped = 23 - Mantissa;
  static constexpr unsigned kRebias = (127 - kBias) << 23;
  static constexpr unsigned kInfinity = 0x7f800000U;

  template <class To, class From>
  static To reinterpreted(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
  }

  static unsigned char encode(float value) {
    const auto word = reinterpreted<unsigned>(value);
    const unsigned magnitude = word & 0x7fffffffU;
    // Adding this power of two makes the float unit round to a multiple of the least subnormal.
    constexpr unsigned kRounder = kRebias + ((kDropped + 1) << 23);
    const float rounded = reinterpreted<float>(magnitude) + reinterpreted<float>(kRounder);
    const unsigned subnormal = reinterpreted<unsigned>(rounded) - kRounder;
    const unsigned half = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1U);
    const unsigned normal = (magnitude - kRebias + half) >> kDropped;
    unsigned code = magnitude < kRebias + (1U << 23) ? subnormal : normal;
    code = code < kLargest ? code : kLargest;
    code = kHasInfinity && magnitude == kInfinity ? kLargest + 1 : code;
    code = Fnuz && code == 0 ? 0 : code | ((word >> 24) & 0x80U);
    return static_cast<unsigned char>(magnitude > kInfinity ? (Fnuz ? 0x80U : 0x7fU) : code);
  }

  static float decode(unsigned code) {
    const unsigned magnitude = code & 0x7fU;
    const auto least = reinterpreted<float>(kRebias - ((Mantissa - 1) << 23));
    const auto subnormal = reinterpreted<unsigned>(static_cast<float>(magnitude) * least);
    unsigned word = magnitude < (1U << Mantissa) ? subnormal : (magnitude << kDropped) + kRebias;
    word = (Fnuz ? code == 0x80U : magnitude > kLargest) ? 0x7fc00000U : word;
    word = kHasInfinity && magnitude == kLargest + 1 ? kInfinity : word;
    return reinterpreted<float>(word | ((code & 0x80U) << 24));
  }
};

using Float8E4M3 = Float8<3, false>;  ///< ONNX's E4M3FN, up to 448
using Float8E5M2 = Float8<2, false>;  ///< up to 57,344
using Float8E4M3Fnuz = Float8<3, true>;
using Float8E5M2Fnuz = Float8<2, true>;

}  // namespace netlap

#endif
