// What every kernel of ours can use. NVRTC has no headers, so this stands alone; the tests compile
// it as host code too, behind a shim that supplies CUDA's built-ins.
namespace scalar = netlap::scalar;

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
using f8e4m3 = netlap::Float8E4M3;
using f8e5m2 = netlap::Float8E5M2;
using f8e4m3fnuz = netlap::Float8E4M3Fnuz;
using f8e5m2fnuz = netlap::Float8E5M2Fnuz;
using u4 = u8;
using i4 = i8;

// The values of netlap::Fault.
constexpr unsigned kIndexOutOfRange = 1;
constexpr unsigned kDivisionByZero = 2;

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

template <int Count>
struct Addresses {
  void* of[Count];
};

/// The value whose bytes are the lowest of `bits`.
template <class T>
inline T from_bits(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#ifdef __CUDACC_RTC__
struct f16 {
  u16 bits;
  f16() = default;
  explicit f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  explicit bf16(float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const u32 word = __float_as_uint(value);
    bits = value != value ? 0x7fc0 : (word + 0x7fff + ((word >> 16) & 1)) >> 16;
#endif
  }
  operator float() const { return __uint_as_float(u32(bits) << 16); }
};

/// With programmatic dependent launch, from sm_90, a kernel starts while its predecessors drain. It
/// waits here for their results.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// For a kernel of a few microseconds. It also lets the later kernels start, so that their launch
/// and their prefetches overlap with this one. They still wait for its results.
inline void await_and_release() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  await_earlier_kernels();
}

/// Into the L2 cache, which is coherent, so an earlier kernel may still be writing there.
inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

inline char* dynamic_shared() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}
#endif

// clang-format off
template <class T> struct Widening { using Type = T; };
template <> struct Widening<f16> { using Type = float; };
template <> struct Widening<bf16> { using Type = float; };
template <int Mantissa, bool Fnuz> struct Widening<netlap::Float8<Mantissa, Fnuz>> { using Type = float; };
template <class T> constexpr bool kIsBfloat16 = false;
template <> constexpr bool kIsBfloat16<bf16> = true;
// clang-format on

/// The type in which arithmetic on T is done.
template <class T>
using Wide = typename Widening<T>::Type;

/// `value` as a T would hold it. Narrow integers take a float by way of a wide one, so they wrap.
template <class T, class From>
inline Wide<T> convert(From value) {
  if constexpr (scalar::kIsFloat<From> && sizeof(T) < 8 && Wide<T>(0.5) == Wide<T>(0)) {
    return T(i64(value));
  } else {
    return T(Wide<T>(value));
  }
}

template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Vector {
  T values[Count];
  T& operator[](int i) { return values[i]; }
  const T& operator[](int i) const { return values[i]; }
};

struct Bits {
  u32 bits;
  bool operator[](int i) const { return (bits >> i & 1) != 0; }
};

// NVRTC may split the copy of a struct into its members, so vectors move as machine words.
// clang-format off
template <int Bytes> struct Word { using Type = uint4; };
template <> struct Word<8> { using Type = uint2; };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<2> { using Type = u16; };
template <> struct Word<1> { using Type = u8; };
// clang-format on

/// `Count` adjacent elements, from an address that is a multiple of `Aligned` elements.
template <int Count, int Aligned = Count, class T>
inline Vector<T, Count> load(const T* from) {
  using W = typename Word<sizeof(T) * Aligned>::Type;
  W words[sizeof(T) * Count / sizeof(W)];
  UNROLL for (int j = 0; j < int(sizeof words / sizeof(W)); ++j) {
    words[j] = reinterpret_cast<const W*>(from)[j];
  }
  Vector<T, Count> vector;
  memcpy(&vector, words, sizeof words);
  return vector;
}

template <int Count, int Aligned = Count, class T>
inline void store(T* to, const Vector<T, Count>& vector) {
  using W = typename Word<sizeof(T) * Aligned>::Type;
  W words[sizeof(T) * Count / sizeof(W)];
  memcpy(words, &vector, sizeof words);
  UNROLL for (int j = 0; j < int(sizeof words / sizeof(W)); ++j) {
    reinterpret_cast<W*>(to)[j] = words[j];
  }
}

/// `Length` vectors in shared memory. They lie in pieces of up to 16 bytes, so that adjacent
/// threads reach adjacent vectors without bank conflicts.
template <class T, int Count, int Length>
class SharedRow {
 public:
  void put(int position, const Vector<T, Count>& vector) {
    Piece pieces[kPieces];
    memcpy(pieces, &vector, sizeof pieces);
    UNROLL for (int j = 0; j < kPieces; ++j) pieces_[j][position] = pieces[j];
  }

  Vector<T, Count> get(int position) const {
    Piece pieces[kPieces];
    UNROLL for (int j = 0; j < kPieces; ++j) pieces[j] = pieces_[j][position];
    Vector<T, Count> vector;
    memcpy(&vector, pieces, sizeof pieces);
    return vector;
  }

 private:
  using Piece = typename Word<sizeof(T) * Count>::Type;
  static constexpr int kPieces = sizeof(T) * Count / sizeof(Piece);

  Piece pieces_[kPieces][Length];
};

// Converting a single 8-bit number takes eight times as long as an addition. These two take one
// instruction for two numbers, and two ordinary ones for one.

/// Four floats, rounded with saturation to the 8-bit type T.
template <class T>
inline u32 pack_four(T, const float* values) {
  u32 word = 0;
  UNROLL for (int i = 2; i >= 0; i -= 2) {
#ifdef __CUDACC_RTC__
    const int low = __float2int_rn(values[i]), high = __float2int_rn(values[i + 1]);
    if constexpr (scalar::kIsSigned<T>) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
    }
#else
    word = word << 16 | u8(scalar::saturate<T>(values[i + 1])) << 8 |
           u8(scalar::saturate<T>(values[i]));
#endif
  }
  return word;
}

inline u32 pack_four(f8e4m3, const float* values) {
  u32 word = 0;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "  cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
#else
  UNROLL for (int i = 0; i < 4; ++i) word |= u32(f8e4m3(values[i]).bits) << 8 * i;
#endif
  return word;
}

/// Element `i` of 8-bit integers, whose number is a multiple of 4. It becomes the lowest byte of a
/// float in which the last bit is worth 1.
template <class T, int Count>
inline float unpack(const Vector<T, Count>& bytes, int i) {
  constexpr u32 kBase = 0x4b400000;
  constexpr u32 kFlip = scalar::kIsSigned<T> ? 0x80 : 0;
  u32 word;
  memcpy(&word, &bytes[i / 4 * 4], sizeof word);
  word ^= kFlip * 0x01010101;
#ifdef __CUDACC_RTC__
  word = __byte_perm(word, kBase, 0x7650 + i % 4);
#else
  word = kBase | u8(word >> i % 4 * 8);
#endif
  return from_bits<float>(word) - from_bits<float>(kBase | kFlip);
}

/// `__shfl_xor_sync` over the whole warp, for any type.
template <class T>
inline T exchange(T value, int lane_mask) {
  if constexpr (sizeof(T) < 4) {
    return T(__shfl_xor_sync(~0U, int(value), lane_mask));
  } else {
    return __shfl_xor_sync(~0U, value, lane_mask);
  }
}

/// An all-reduce of `value` over each team of `Team` adjacent threads, a power of two or a
/// multiple of 32. The block must be whole warps, and all its threads must call.
template <int Team, class T, class Combine>
inline T across_adjacent(T value, Combine combine) {
  UNROLL for (int mask = (Team < 32 ? Team : 32) / 2; mask > 0; mask /= 2) {
    value = combine(value, exchange(value, mask));
  }
  if constexpr (Team > 32) {
    __shared__ T warps[32];
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    const int first = threadIdx.x / Team * (Team / 32);
    value = warps[first];
    UNROLL for (int j = 0; j < Team / 32 - 1; ++j) value = combine(value, warps[first + j + 1]);
    __syncthreads();
  }
  return value;
}

/// The threads that work together: here a block's, elsewhere a warpgroup's.
struct WholeBlock {
  static u32 thread() { return threadIdx.x; }
  static void sync() { __syncthreads(); }
};

/// Reduces `Count` values each, over teams of `Team` threads that lie `Apart`
/// from each other in a block of `Team * Apart`. Only each team's first thread gets the result,
/// unless `ForAll`. `shared` has room for `Count` values a thread.
template <int Team, int Apart, bool ForAll = false, int Count, class T, class Combine,
          class Threads = WholeBlock>
inline void across_strided(T (&values)[Count], void* shared, Combine combine,
                           const Threads& threads = {}) {
  if constexpr (Team > 1) {
    // The members of a team that share a warp are reduced by shuffles first.
    constexpr int kGroup = 32 % Apart == 0 && Team * Apart % 32 == 0 ? 32 : Apart;
    constexpr int kGroups = Team * Apart / kGroup;
    UNROLL for (int mask = Apart; mask < kGroup; mask *= 2) {
      UNROLL for (int j = 0; j < Count; ++j) {
        values[j] = combine(values[j], exchange(values[j], mask));
      }
    }
    auto* slots = static_cast<T(*)[Count][Apart]>(shared);
    const int team = threads.thread() % Apart;
    if (threads.thread() % kGroup < Apart) {
      UNROLL for (int j = 0; j < Count; ++j) slots[threads.thread() / kGroup][j][team] = values[j];
    }
    threads.sync();
    if (ForAll || threads.thread() < Apart) {
      UNROLL for (int j = 0; j < Count; ++j) values[j] = slots[0][j][team];
      _Pragma("unroll 8") for (int group = 1; group < kGroups; ++group) {
        UNROLL for (int j = 0; j < Count; ++j) {
          values[j] = combine(values[j], slots[group][j][team]);
        }
      }
    }
    threads.sync();
  }
}
