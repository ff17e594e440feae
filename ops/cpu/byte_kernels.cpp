// cpu.cmake compiles this once for each instruction set, so all but the table has internal linkage.
#include "ops/cpu/byte_kernels.h"

#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#ifndef NETLAP_INSTRUCTION_SET
#define NETLAP_INSTRUCTION_SET kBaselineBytes
#define NETLAP_INSTRUCTION_SET_NAME "int8_baseline"
#endif

namespace netlap::cpu {
namespace {

#if defined(__AVX512VNNI__)
constexpr int64_t kLanes = 16;
constexpr int64_t kVectors = 4;
#elif defined(__AVX2__)
constexpr int64_t kLanes = 8;
constexpr int64_t kVectors = 2;
#else
constexpr int64_t kLanes = 4;
constexpr int64_t kVectors = 2;
#endif
constexpr int64_t kColumns = kLanes * kVectors;

using Words [[gnu::vector_size(4 * kLanes)]] = int32_t;
using Floats [[gnu::vector_size(4 * kLanes)]] = float;
using Bytes [[gnu::vector_size(kLanes)]] = uint8_t;

template <class V>
V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

// `add_products` adds to each lane the products of its elements of `a` and `b`. With intrinsics,
// GCC 12 copies the sums from register to register, or spills them.
#ifdef __AVX512VNNI__

using Element = uint8_t;

Words load_b(const std::byte* from) { return load<Words>(from); }

Words add_products(Words sums, Words a, Words b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

#elif defined(__AVX2__)

using Element = uint16_t;

Words load_b(const std::byte* from) { return Words(_mm256_cvtepi8_epi16(load<__m128i>(from))); }

Words add_products(Words sums, Words a, Words b) {
  Words products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
  return sums;
}

#else

using Element = uint16_t;
using Shorts [[gnu::vector_size(4 * kLanes)]] = int16_t;
using Pairs [[gnu::vector_size(2 * kLanes)]] = int8_t;

Words load_b(const std::byte* from) {
  return Words(__builtin_convertvector(load<Pairs>(from), Shorts));
}

Words add_products(Words sums, Words a, Words b) {
  const Words products = Words(Shorts(a) * Shorts(b));  // that of a U8 and an I8 fits 16 bits
  return sums + (products << 16 >> 16) + (products >> 16);
}

#endif

constexpr int64_t kTerms = sizeof(int32_t) / sizeof(Element);

void pack(const uint8_t* __restrict from, int64_t count, uint8_t flip, int32_t* __restrict to) {
  using Aliasing [[gnu::may_alias]] = Element;
  for (int64_t i = 0; i < count; ++i) reinterpret_cast<Aliasing*>(to)[i] = from[i] ^ flip;
}

void multiply(const ByteTile& tile) {
  const auto [a, steps, panel, result] = tile;
  Words sums[kByteTileRows][kVectors];
#pragma GCC unroll 24
  for (int64_t i = 0; i < kByteTileRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = load<Words>(panel + i % kVectors * sizeof(Words));
  }
  const std::byte* b = panel + kVectors * sizeof(Words);
  for (int64_t step = 0; step < steps; ++step, b += kColumns * kTerms) {
#pragma GCC unroll 6
    for (int64_t row = 0; row < kByteTileRows; ++row) {
      const Words repeated = Words{} + a[row * steps + step];
#pragma GCC unroll 4
      for (int64_t j = 0; j < kVectors; ++j) {
        sums[row][j] = add_products(sums[row][j], repeated, load_b(b + j * kLanes * kTerms));
      }
    }
  }
#pragma GCC unroll 24
  for (int64_t i = 0; i < kByteTileRows * kVectors; ++i) {
    const Words vector = sums[i / kVectors][i % kVectors];
    std::memcpy(result + i / kVectors * kByteStripColumns + i % kVectors * kLanes, &vector,
                sizeof vector);
  }
}

void scale_sums(const int32_t* __restrict sums, int64_t rows, const float* __restrict scale,
                const float* __restrict bias, float* __restrict to) {
  for (int64_t row = 0; row < rows; ++row, sums += kByteStripColumns, to += kByteStripColumns) {
    for (int64_t i = 0; i < kByteStripColumns; ++i)
      to[i] = static_cast<float>(sums[i]) * scale[i] + bias[i];
  }
}

template <class From>
[[gnu::flatten]] bool to_float(const std::array<const void*, 3>& args, void* result,
                               int64_t count) {
  const auto* from = static_cast<const From*>(args[0]);
  auto* to = static_cast<float*>(result);
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i]);
  return true;
}

template <int Lowest>
Bytes saturated(Floats x) {
  // Adding this leaves the nearest integer in the lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  const Floats lowest = Floats{} + static_cast<float>(Lowest);
  x = x == x ? x : Floats{};  // NOLINT(misc-redundant-expression): finds NaN
  x = x < lowest ? lowest : x;
  x = x > lowest + 255.0F ? lowest + 255.0F : x;
  // GCC 12 would narrow one element at a time.
#if defined(__AVX512VNNI__)
  return Bytes(_mm512_maskz_cvtepi32_epi8(0xffff, __m512i(x + kRounder)));
#elif defined(__AVX2__)
  const __m256i lowest_bytes =
      _mm256_shuffle_epi8(__m256i(x + kRounder), _mm256_set1_epi32(0x0c080400));
  return Bytes(_mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(lowest_bytes),
                                                    _mm256_extracti128_si256(lowest_bytes, 1))));
#else
  return __builtin_convertvector(Words(x + kRounder), Bytes);
#endif
}

template <int Lowest>
[[gnu::flatten]] bool saturate(const std::array<const void*, 3>& args, void* result,
                               int64_t count) {
  const auto* from = static_cast<const float*>(args[0]);
  auto* to = static_cast<uint8_t*>(result);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Bytes bytes = saturated<Lowest>(load<Floats>(from + i));
    std::memcpy(to + i, &bytes, sizeof bytes);
  }
  for (; i < count; ++i) to[i] = saturated<Lowest>(Floats{} + from[i])[0];
  return true;
}

ApplyLanes converter(Fn fn, DType from, DType to) {
  if (fn == Fn::Saturate) return to == DType::U8 ? saturate<0> : saturate<-128>;
  if (fn != Fn::Cast || to != DType::F32) return nullptr;
  if (from == DType::U8) return to_float<uint8_t>;
  if (from == DType::I8) return to_float<int8_t>;
  return from == DType::I32 ? to_float<int32_t> : nullptr;
}

}  // namespace

constinit const ByteKernels NETLAP_INSTRUCTION_SET = {
    NETLAP_INSTRUCTION_SET_NAME, kColumns, kTerms, pack, multiply, scale_sums, converter};

}  // namespace netlap::cpu
