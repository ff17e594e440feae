#pragma once

// simd_kernels.cpp is compiled once for each instruction set. Only plain data crosses this header:
// the linker keeps one copy of an inline function, and it could keep the one that needs AVX-512.

#include <cstdint>
#include <span>

#include "ops/cpu/lanes.h"

namespace netlap::cpu {

/// `length` consecutive elements.
struct Run {
  int64_t offset;
  int64_t length;
};

constexpr int64_t kTileRows = 6;
constexpr int64_t kMaxTileVectors = 4;
constexpr int64_t kMaxTileColumns = 64;

/// `c = a b + addend + bias` on a tile that fits the registers.
template <class T>
struct TileProduct {
  const T* a;
  const int64_t* a_rows;  ///< where each row starts
  const Run* runs;        ///< the elements of a row, from its start
  int64_t run_count;
  const T* b;  ///< row-major, exactly as wide as the tile
  T* c;
  const int64_t* c_rows;
  const T* addend;  ///< laid out as c, which it may be; or null
  const T* bias;    ///< one a column, or null
  bool relu;
  /// One vector from here on is fetched into the cache for each term; or null.
  const T* upcoming;
};

/// `sums[i] += a[a_terms[t] + i] * b[t * width + i]` over all terms t, for i below `width`.
template <class T>
struct ChannelProduct {
  const T* a;
  const int64_t* a_terms;
  int64_t terms;
  const T* b;
  int64_t width;
  T* sums;
};

/// `sums = a b`, for a vector a and a matrix b [depth, columns] with one contiguous axis.
template <class T>
struct VectorProduct {
  const T* a;
  const T* b;
  int64_t stride;  ///< of b's other axis
  int64_t depth;
  int64_t columns;
  T* sums;
};

template <class T>
struct ProductKernels {
  using MultiplyTile = void (*)(const TileProduct<T>&);

  int64_t lanes;    ///< in a vector
  int64_t vectors;  ///< across a full tile
  MultiplyTile (*tile)(int64_t rows, int64_t vectors);
  void (*channels)(const ChannelProduct<T>&);
  void (*weigh_rows)(const VectorProduct<T>&);   ///< for a b whose rows are contiguous
  void (*dot_columns)(const VectorProduct<T>&);  ///< for one whose columns are
  /// `to[i * to_stride + j] = from[j * from_stride + i]` for i below `rows` and j below `columns`.
  void (*transpose)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns);
};

struct InstructionSet {
  const char* name;
  ProductKernels<float> f32;
  ProductKernels<double> f64;
  /// For F32 lanes. Null where there is no vector form.
  ApplyLanes (*applier)(Fn fn);
  LoadLanes load;
  StoreLanes store;
  FoldLanes sum;
  FoldLanes maximum;
  FoldLanes minimum;
  /// A softmax but for its division. Replaces each score by `exp(scale * score - peak)`, and
  /// returns their total. A row of -inf becomes zeros.
  float (*exponentiate)(float* scores, int64_t count, float scale);
};

extern const InstructionSet kBaseline;
extern const InstructionSet kAvx2;
extern const InstructionSet kAvx512;

/// Those that this processor has, the widest first.
std::span<const InstructionSet* const> instruction_sets();

}  // namespace netlap::cpu
