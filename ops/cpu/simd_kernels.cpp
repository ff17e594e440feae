// The innermost loops, on Eigen's packets. cpu.cmake compiles this once for each instruction set,
// each time with another name for Eigen's namespace. All else here has internal linkage.
#include <Eigen/Core>
#include <cstring>
#include <unsupported/Eigen/SpecialFunctions>

#include "ops/cpu/simd.h"

#ifndef NETLAP_INSTRUCTION_SET
#define NETLAP_INSTRUCTION_SET kBaseline
#define NETLAP_INSTRUCTION_SET_NAME "baseline"
#endif

namespace netlap::cpu {
namespace {

using namespace Eigen::internal;

template <class T>
using Vector = typename packet_traits<T>::type;

template <class T>
constexpr int64_t kLanes = packet_traits<T>::size;

// A tile's sums must leave registers for a row of b and an element of a.
constexpr int kTileVectors = EIGEN_ARCH_DEFAULT_NUMBER_OF_REGISTERS >= 32 ? kMaxTileVectors : 2;
static_assert(kTileVectors * kLanes<float> <= kMaxTileColumns);

/// A long sum is made of partial sums of this many terms, which limits its rounding error.
constexpr int64_t kPartialTerms = 256;

/// Lets a NaN through.
template <class V>
V relu(V x) {
  return pandnot(x, pcmp_lt(x, pzero(x)));
}

template <class T, int Rows, int Vectors>
void multiply_tile(const TileProduct<T>& p) {
  using V = Vector<T>;
  V sums[Rows][Vectors];
  for (auto& row : sums) {
    for (V& sum : row) sum = pset1<V>(0);
  }
  const T* b = p.b;
  const T* upcoming = p.upcoming ? p.upcoming : b;
  for (const Run* run = p.runs; run != p.runs + p.run_count; ++run) {
    const T* a[Rows];
    for (int i = 0; i < Rows; ++i) a[i] = p.a + p.a_rows[i] + run->offset;
    for (int64_t k = 0; k < run->length; ++k, b += Vectors * kLanes<T>, upcoming += kLanes<T>) {
      __builtin_prefetch(upcoming, 0, 2);
      for (int i = 0; i < Rows; ++i) {
        const V left = pset1<V>(a[i][k]);
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = pmadd(left, ploadu<V>(b + j * kLanes<T>), sums[i][j]);
        }
      }
    }
  }
  const TileProduct<T> end = p;  // the stores below could change `p`, for all the compiler knows
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    const int64_t row = end.c_rows[i];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      V value = sums[i][j];
      if (end.bias) value = padd(value, ploadu<V>(end.bias + j * kLanes<T>));
      if (end.addend) value = padd(value, ploadu<V>(end.addend + row + j * kLanes<T>));
      pstoreu(end.c + row + j * kLanes<T>, end.relu ? relu(value) : value);
    }
  }
}

template <class T, int Rows = kTileRows, int Vectors = kTileVectors>
typename ProductKernels<T>::MultiplyTile tile_kernel(int64_t rows, int64_t vectors) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_kernel<T, Rows - 1, Vectors>(rows, vectors);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return tile_kernel<T, Rows, Vectors - 1>(rows, vectors);
  }
  return multiply_tile<T, Rows, Vectors>;
}

/// Does the channels from `first` on, `Count` vectors at a time, and the rest with narrower ones.
template <class T, class V, int Count>
void multiply_channels_from(const ChannelProduct<T>& p, int64_t first) {
  constexpr int64_t kWidth = unpacket_traits<V>::size;
  for (; first + Count * kWidth <= p.width; first += Count * kWidth) {
    V sums[Count];
    for (V& sum : sums) sum = pset1<V>(0);
    for (int64_t t = 0; t < p.terms; ++t) {
      const T* a = p.a + p.a_terms[t] + first;
      const T* b = p.b + t * p.width + first;
      for (int j = 0; j < Count; ++j) {
        sums[j] = pmadd(ploadu<V>(a + j * kWidth), ploadu<V>(b + j * kWidth), sums[j]);
      }
    }
    T* to = p.sums + first;
    for (int j = 0; j < Count; ++j) {
      pstoreu(to + j * kWidth, padd(sums[j], ploadu<V>(to + j * kWidth)));
    }
  }
  if constexpr (Count > 1) {
    multiply_channels_from<T, V, Count / 2>(p, first);
  } else if constexpr (kWidth > 1) {
    using HalfVector = typename unpacket_traits<V>::half;
    if constexpr (sizeof(HalfVector) < sizeof(V)) {
      multiply_channels_from<T, HalfVector, 1>(p, first);
    } else {
      multiply_channels_from<T, T, 1>(p, first);
    }
  }
}

template <class T>
void multiply_channels(const ChannelProduct<T>& p) {
  multiply_channels_from<T, Vector<T>, 4>(p, 0);
}

/// Does the columns from `first` on, `Count` vectors at a time, and the rest with fewer.
template <class T, class V, int Count>
void weigh_rows_from(const VectorProduct<T>& p, int64_t first) {
  constexpr int64_t kWidth = unpacket_traits<V>::size;
  for (; first + Count * kWidth <= p.columns; first += Count * kWidth) {
    T* const to = p.sums + first;
    for (int j = 0; j < Count; ++j) pstoreu(to + j * kWidth, pset1<V>(0));
    for (int64_t k = 0; k < p.depth;) {
      V sums[Count];
      for (V& sum : sums) sum = pset1<V>(0);
      for (const int64_t end = k + kPartialTerms < p.depth ? k + kPartialTerms : p.depth; k < end;
           ++k) {
        const V weight = pset1<V>(p.a[k]);
        const T* row = p.b + k * p.stride + first;
        for (int j = 0; j < Count; ++j)
          sums[j] = pmadd(weight, ploadu<V>(row + j * kWidth), sums[j]);
      }
      for (int j = 0; j < Count; ++j)
        pstoreu(to + j * kWidth, padd(sums[j], ploadu<V>(to + j * kWidth)));
    }
  }
  if constexpr (Count > 1) {
    weigh_rows_from<T, V, Count / 2>(p, first);
  } else if constexpr (kWidth > 1) {
    weigh_rows_from<T, T, 4>(p, first);
  }
}

template <class T>
void weigh_rows(const VectorProduct<T>& p) {
  weigh_rows_from<T, Vector<T>, 8>(p, 0);
}

/// Does the columns from `first` on, `Count` at a time, and the rest singly.
template <class T, int Count>
void dot_columns_from(const VectorProduct<T>& p, int64_t first) {
  using V = Vector<T>;
  const int64_t whole = p.depth / kLanes<T> * kLanes<T>;
  for (; first + Count <= p.columns; first += Count) {
    const T* b = p.b + first * p.stride;
    V sums[Count];
    for (V& sum : sums) sum = pset1<V>(0);
    for (int64_t k = 0; k < whole; k += kLanes<T>) {
      const V a = ploadu<V>(p.a + k);
      for (int j = 0; j < Count; ++j) sums[j] = pmadd(a, ploadu<V>(b + j * p.stride + k), sums[j]);
    }
    for (int j = 0; j < Count; ++j) {
      T total = predux(sums[j]);
      for (int64_t k = whole; k < p.depth; ++k) total += p.a[k] * b[j * p.stride + k];
      p.sums[first + j] = total;
    }
  }
  if constexpr (Count > 1) dot_columns_from<T, 1>(p, first);
}

template <class T>
void dot_columns(const VectorProduct<T>& p) {
  dot_columns_from<T, 4>(p, 0);
}

template <class T>
[[gnu::flatten]] void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                                int64_t rows, int64_t columns) {
  constexpr int kSide = kLanes<T>;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t j = 0; j < whole_columns; j += kSide) {
    for (int64_t i = 0; i < whole_rows; i += kSide) {
      PacketBlock<Vector<T>, kSide> square;
      for (int k = 0; k < kSide; ++k)
        square.packet[k] = ploadu<Vector<T>>(from + (j + k) * from_stride + i);
      ptranspose(square);
      for (int k = 0; k < kSide; ++k) pstoreu(to + (i + k) * to_stride + j, square.packet[k]);
    }
  }
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = j < whole_columns ? whole_rows : 0; i < rows; ++i)
      to[i * to_stride + j] = from[j * from_stride + i];
  }
}

template <class T>
constexpr ProductKernels<T> kProducts = {
    kLanes<T>,     kTileVectors,   tile_kernel<T>, multiply_channels<T>,
    weigh_rows<T>, dot_columns<T>, transpose<T>};

using Floats = Vector<float>;

Floats all(float value) { return pset1<Floats>(value); }
Floats keep_nan(Floats x, Floats result) { return pselect(pcmp_eq(x, x), result, x); }

// Eigen 3.4 clamps the arguments of these three, so the ends of their ranges are put right here.

/// Results too small to be normal numbers are zero.
Floats exp(Floats x) {
  const Floats large = pcmp_lt(all(80), x);
  const Floats small = pcmp_lt(x, all(-87.3365F));
  // Computing a subnormal number first, as for each masked score, would take many times as long.
  const Floats reduced = psub(pandnot(x, small), pand(large, all(8)));
  const Floats result = pmul(pexp(reduced), pselect(large, all(2980.9579870417283F), all(1)));
  return keep_nan(x, pandnot(result, small));
}

/// `result` where |x| is below `limit`, and else the sign of x.
Floats saturate(Floats x, float limit, Floats result) {
  const Floats bounded = pmax(pmin(result, all(1)), all(-1));
  const Floats sign = por(pand(x, all(-0.0F)), all(1));
  return keep_nan(x, pselect(pcmp_lt(pabs(x), all(limit)), bounded, sign));
}

Floats tanh(Floats x) { return saturate(x, 9, ptanh(x)); }
Floats erf(Floats x) { return saturate(x, 3.92F, perf(x)); }
Floats sigmoid(Floats x) { return pdiv(all(1), padd(all(1), exp(pnegate(x)))); }

Floats gelu(Floats x) {
  return pmul(pmul(all(0.5F), x), padd(all(1), erf(pmul(x, all(0.70710678118654752F)))));
}

Floats gelu_tanh(Floats x) {
  const Floats cubic = pmul(x, pmadd(pmul(x, x), all(0.044715F), all(1)));
  return pmul(x, sigmoid(pmul(cubic, all(2 * 0.79788456080286536F))));
}

Floats round(Floats x) { return print(x); }
Floats add(Floats a, Floats b) { return padd(a, b); }
Floats sub(Floats a, Floats b) { return psub(a, b); }
Floats mul(Floats a, Floats b) { return pmul(a, b); }
Floats div(Floats a, Floats b) { return pdiv(a, b); }
Floats min(Floats a, Floats b) { return keep_nan(a, pselect(pcmp_lt(a, b), a, b)); }
Floats max(Floats a, Floats b) { return keep_nan(a, pselect(pcmp_lt(b, a), a, b)); }

/// The last few elements go through a whole vector too, so that a result does not depend on where
/// its element lies.
template <Floats (*F)(Floats, Floats), int Arity = 2>
[[gnu::flatten]] bool apply(const std::array<const void*, 3>& args, void* result, int64_t count) {
  const auto* a = static_cast<const float*>(args[0]);
  const auto* b = static_cast<const float*>(args[Arity - 1]);
  auto* out = static_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) {
    pstoreu(out + i, F(ploadu<Floats>(a + i), ploadu<Floats>(b + i)));
  }
  if (i == count) return true;
  float rest[2][kLanes<float>] = {};
  const size_t bytes = (count - i) * sizeof(float);
  std::memcpy(rest[0], a + i, bytes);
  std::memcpy(rest[1], b + i, bytes);
  pstoreu(rest[0], F(ploadu<Floats>(rest[0]), ploadu<Floats>(rest[1])));
  std::memcpy(out + i, rest[0], bytes);
  return true;
}

template <Floats (*F)(Floats)>
Floats of_first(Floats a, Floats /*b*/) {
  return F(a);
}

// Masks are bytes, so these two are left to the compiler's vectoriser.

bool less(const std::array<const void*, 3>& args, void* result, int64_t count) {
  const auto* a = static_cast<const float*>(args[0]);
  const auto* b = static_cast<const float*>(args[1]);
  for (int64_t i = 0; i < count; ++i) static_cast<bool*>(result)[i] = a[i] < b[i];
  return true;
}

bool where(const std::array<const void*, 3>& args, void* result, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(args[0]);
  const auto* a = static_cast<const float*>(args[1]);
  const auto* b = static_cast<const float*>(args[2]);
  for (int64_t i = 0; i < count; ++i) {
    const float chosen = a[i];
    const float other = b[i];
    static_cast<float*>(result)[i] = condition[i] != 0 ? chosen : other;
  }
  return true;
}

ApplyLanes vector_applier(Fn fn) {
  switch (fn) {
    case Fn::Relu: return apply<of_first<relu<Floats>>, 1>;
    case Fn::Round: return apply<of_first<round>, 1>;
    case Fn::Exp: return apply<of_first<exp>, 1>;
    case Fn::Tanh: return apply<of_first<tanh>, 1>;
    case Fn::Erf: return apply<of_first<erf>, 1>;
    case Fn::Sigmoid: return apply<of_first<sigmoid>, 1>;
    case Fn::Gelu: return apply<of_first<gelu>, 1>;
    case Fn::GeluTanh: return apply<of_first<gelu_tanh>, 1>;
    case Fn::Add: return apply<add>;
    case Fn::Sub: return apply<sub>;
    case Fn::Mul: return apply<mul>;
    case Fn::Div: return apply<div>;
    case Fn::Min: return apply<min>;
    case Fn::Max: return apply<max>;
    case Fn::Less: return less;
    case Fn::Where: return where;
    default: return nullptr;
  }
}

void load(const void* memory, const Tile& tile, void* lanes) {
  const auto [rows, columns, row_stride, stride] = tile;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = static_cast<const float*>(memory) + row * row_stride;
    float* to = static_cast<float*>(lanes) + row * columns;
    int64_t i = 0;
    for (; (stride == 0 || stride == 1) && i + kLanes<float> <= columns; i += kLanes<float>) {
      pstoreu(to + i, stride == 0 ? all(*from) : ploadu<Floats>(from + i));
    }
    for (; i < columns; ++i) to[i] = from[i * stride];
  }
}

void store(const void* lanes, const Tile& tile, void* memory) {
  const auto [rows, columns, row_stride, stride] = tile;
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = static_cast<const float*>(lanes) + row * columns;
    float* to = static_cast<float*>(memory) + row * row_stride;
    int64_t i = 0;
    for (; stride == 1 && i + kLanes<float> <= columns; i += kLanes<float>)
      pstoreu(to + i, ploadu<Floats>(from + i));
    for (; i < columns; ++i) to[i * stride] = from[i];
  }
}

double sum_of(const float* run, int64_t count) {
  constexpr int kParts = 16;
  double parts[kParts] = {};
  int64_t i = 0;
  for (; i + kParts <= count; i += kParts) {
#pragma GCC unroll 1  // GCC 12 vectorises the loop, but not its unrolled form
    for (int part = 0; part < kParts; ++part) parts[part] += run[i + part];
  }
  double total = 0;
  for (; i < count; ++i) total += run[i];
  for (const double part : parts) total += part;
  return total;
}

void sum(const void* lanes, const Tile& tile, bool rows, void* totals) {
  auto* total = static_cast<double*>(totals);
  const int64_t columns = tile.columns;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* run = static_cast<const float*>(lanes) + row * columns;
    if (rows) {
      total[row] += sum_of(run, columns);
    } else {
      for (int64_t i = 0; i < columns; ++i) total[i] += run[i];
    }
  }
}

/// A NaN wins.
template <bool Largest>
double extreme(double a, double b) {
  return (Largest ? a > b : a < b) || a != a ? a : b;
}

template <bool Largest>
double extreme_of(const float* run, int64_t count, double total) {
  int64_t i = 0;
  if (count >= kLanes<float>) {
    Floats peaks = ploadu<Floats>(run);
    Floats ordered = ptrue(peaks);
    for (; i + kLanes<float> <= count; i += kLanes<float>) {
      const Floats x = ploadu<Floats>(run + i);
      peaks = Largest ? pmax(peaks, x) : pmin(peaks, x);
      ordered = pand(ordered, pcmp_eq(x, x));
    }
    float lanes[kLanes<float>];
    pstoreu(lanes, pselect(ordered, peaks, all(NAN)));
    for (const float lane : lanes) total = extreme<Largest>(total, lane);
  }
  for (; i < count; ++i) total = extreme<Largest>(total, run[i]);
  return total;
}

template <bool Largest>
void extremes(const void* lanes, const Tile& tile, bool rows, void* totals) {
  auto* total = static_cast<double*>(totals);
  const int64_t columns = tile.columns;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* run = static_cast<const float*>(lanes) + row * columns;
    if (rows) {
      total[row] = extreme_of<Largest>(run, columns, total[row]);
    } else {
      for (int64_t i = 0; i < columns; ++i) total[i] = extreme<Largest>(total[i], run[i]);
    }
  }
}

float exponentiate(float* scores, int64_t count, float scale) {
  for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
  const auto largest = static_cast<float>(extreme_of<true>(scores, count, -INFINITY));
  const float peak = largest == -INFINITY ? 0 : largest;
  for (int64_t i = 0; i < count; ++i) scores[i] -= peak;
  apply<of_first<exp>, 1>({scores}, scores, count);
  return static_cast<float>(sum_of(scores, count));
}

}  // namespace

constinit const InstructionSet NETLAP_INSTRUCTION_SET = {NETLAP_INSTRUCTION_SET_NAME,
                                                         kProducts<float>,
                                                         kProducts<double>,
                                                         vector_applier,
                                                         load,
                                                         store,
                                                         sum,
                                                         extremes<true>,
                                                         extremes<false>,
                                                         exponentiate};

}  // namespace netlap::cpu
