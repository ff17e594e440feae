#pragma once

// byte_kernels.cpp is compiled once for each instruction set. As in simd.h, only plain data crosses
// this header.

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/cpu/lanes.h"

namespace netlap::cpu {

constexpr int64_t kByteTileRows = 6;
/// The sums are staged in rows of this many, a multiple of every tile's columns.
constexpr int64_t kByteStripColumns = 64;

/// The I32 sums of a tile of `kByteTileRows` rows and `ByteKernels::columns` columns.
struct ByteTile {
  const int32_t* a;  ///< row-major, with the U8 elements of one step in each word
  int64_t steps;     ///< each of `ByteKernels::terms` of the depth
  /// The first I32 value of each column's sums. Then come, for each step and column, its I8
  /// elements of b.
  const std::byte* panel;
  int32_t* sums;  ///< in staged rows
};

/// The innermost loops for 8-bit integers.
struct ByteKernels {
  const char* name;
  int64_t columns;
  /// The products that an instruction adds to each lane: four of bytes with VNNI, and else two of
  /// 16 bits, since x86's older product of bytes saturates.
  int64_t terms;
  /// Makes words for `ByteTile::a` of `count` elements, whose bits in `flip` are inverted.
  void (*pack)(const uint8_t* from, int64_t count, uint8_t flip, int32_t* to);
  void (*multiply)(const ByteTile& tile);
  /// `to = sums * scale + bias` on staged rows, with a scale and bias for each column.
  void (*scale)(const int32_t* sums, int64_t rows, const float* scale, const float* bias,
                float* to);
  /// Saturate, and Cast to F32. Null for any other conversion.
  ApplyLanes (*converter)(Fn fn, DType from, DType to);
};

extern const ByteKernels kBaselineBytes;
extern const ByteKernels kAvx2Bytes;
extern const ByteKernels kVnniBytes;

/// Those that this processor has, the fastest first.
std::span<const ByteKernels* const> byte_kernels();

}  // namespace netlap::cpu
