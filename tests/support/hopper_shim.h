// Host versions of the PTX wrappers in ops/cuda/kernels/, after the descriptions in NVIDIA's PTX
// manual. It follows cuda_shim.h and prelude.cuh.
//
// Asynchronous work is done at once. So the tests check layouts, indices and the barriers'
// protocol, and find deadlocks, but only a GPU finds a missing wait or fence.
#pragma once

namespace netlap {

inline u32 shared_address(const void* pointer) { return (const char*)pointer - dynamic_shared(); }
inline u16& shared_element(u32 address) { return *(u16*)(dynamic_shared() + address); }

inline int cluster_rank() { return blockIdx.x % emulation->cluster; }

template <class T>
T* in_block(int rank, T* pointer) {
  return (T*)((char*)pointer + (rank - cluster_rank()) * emulation->shared_bytes);
}

/// Calls `use(of_lane)` while every lane's `value` can be read as `of_lane(lane)`.
template <class T, class Use>
void with_all_lanes(const T& value, Use use) {
  emulation->lanes[threadIdx.x] = (u64)&value;
  __syncwarp();
  const u64* lanes = emulation->lanes + threadIdx.x / 32 * 32;
  use([lanes](int lane) -> const T& { return *(const T*)lanes[lane]; });
  __syncwarp();
}

// Barriers.

inline void arrive_at(Emulation::Barrier& barrier, unsigned threads, bool waits) {
  const u8 phase = barrier.phase;
  if (++barrier.arrived == threads) barrier = {0, u8(phase ^ 1)};
  if (waits) emulation->wait_while(&barrier.phase, phase);
}

inline void cluster_sync() {
  arrive_at(emulation->cluster_barrier, blockDim.x * emulation->cluster, true);
}

template <int kThreads>
void named_barrier_sync(int id) {
  arrive_at(emulation->named_barriers[cluster_rank()][id], kThreads, true);
}

template <int kThreads>
void named_barrier_arrive(int id) {
  arrive_at(emulation->named_barriers[cluster_rank()][id], kThreads, false);
}

class alignas(8) Mbarrier {
 public:
  void init(int arrivals = 1) {
    bytes_ = parity_ = 0;
    arrivals_ = pending_ = arrivals;
  }
  void arrive(int rank) { in_block(rank, this)->count(1, 0); }
  void arrive_and_expect_tx(int bytes) { count(1, bytes); }
  void complete_tx(int bytes) { count(0, -bytes); }
  void wait(int phase) { emulation->wait_while(&parity_, phase & 1); }
  void store_async(int rank, void* place, uint4 words) {
    *in_block(rank, (uint4*)place) = words;
    in_block(rank, this)->complete_tx(sizeof words);
  }

 private:
  void count(int arrivals, int bytes) {
    if (arrivals > pending_) __builtin_trap();
    pending_ -= arrivals;
    bytes_ += bytes;
    if (pending_ > 0 || bytes_ != 0) return;
    pending_ = arrivals_;
    parity_ ^= 1;
  }

  i32 bytes_;
  u8 arrivals_, pending_, parity_;
};

template <int kRegisters>
void give_up_registers() {}
template <int kRegisters>
void take_registers() {}
inline void fence_async_proxy() {}

// Copies.

inline void cp_async_8(u32 to, const void* from, bool is_valid) {
  *(u64*)(dynamic_shared() + to) = is_valid ? *(const u64*)from : 0;
}
inline void store_global(void* to, uint4 words) { *(uint4*)to = words; }
inline void cp_async_commit() {}
template <int kPending>
void cp_async_wait() {}

/// `width` is that of the swizzle in bytes, where 16 is none.
inline u32 swizzled(u32 address, u32 width) {
  return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

using TensorMap = Emulation::TensorMap;

/// Calls `move(address in shared memory, element or null)` for each element, and gives their bytes.
template <class Move>
int for_box(const void* box, const TensorMap& map, const int (&start)[4], Move move) {
  const int count = map.box[0] * map.box[1] * map.box[2] * map.box[3];
  for (int i = 0; i < count; ++i) {
    u16* element = map.data;
    for (int axis = 0, rest = i; axis < 4 && element; rest /= map.box[axis++]) {
      const i64 at = start[axis] + rest % map.box[axis];
      element = at >= 0 && at < map.sizes[axis] ? element + at * map.strides[axis] : nullptr;
    }
    move(swizzled(shared_address(box) + 2 * i, 2 * map.box[0]), element);
  }
  return 2 * count;
}

template <int kMulticast = 1>
void tma_load(void* to, Mbarrier& barrier, const TensorMap& map, int x, int y, int z = 0,
              int w = 0) {
  for (int i = 0; i < kMulticast; ++i) {
    const int rank = kMulticast > 1 ? i : cluster_rank();
    char* shared = in_block(rank, dynamic_shared());
    const int bytes = for_box(to, map, {x, y, z, w}, [&](u32 address, const u16* element) {
      *(u16*)(shared + address) = element ? *element : 0;
    });
    in_block(rank, &barrier)->complete_tx(bytes);
  }
}

inline void tma_prefetch(const TensorMap&, int, int) {}
inline void prefetch_map(const TensorMap&) {}

inline void bulk_load(void* to, Mbarrier& barrier, const void* from, int bytes) {
  if (((u64)to | (u64)from | bytes) % 16 != 0) __builtin_trap();
  memcpy(to, from, bytes);
  barrier.complete_tx(bytes);
}

template <int kRank>
void tma_load_im2col(void* to, Mbarrier& barrier, const TensorMap& map, int channel,
                     const int (&pixel)[kRank], int image, const u16 (&offsets)[kRank]) {
  i64 at[kRank + 1];
  for (int i = 0; i < kRank; ++i) at[i] = pixel[i];
  at[kRank] = image;
  for (int row = 0; row < map.box[1]; ++row) {
    const u16* first = map.data;
    for (int i = 0; i <= kRank && first; ++i) {
      const i64 moved = at[i] + (i < kRank ? offsets[i] : 0);
      first = moved >= 0 && moved < map.sizes[i + 1] ? first + moved * map.strides[i + 1] : nullptr;
    }
    for (int i = 0; i < map.box[0]; ++i) {
      const u32 address = shared_address(to) + 2 * (row * map.box[0] + i);
      shared_element(swizzled(address, 2 * map.box[0])) =
          first && channel + i < map.sizes[0] ? first[channel + i] : 0;
    }
    int axis = 0;
    for (; axis < kRank; ++axis) {
      at[axis] += map.steps[axis];
      if (at[axis] < map.sizes[axis + 1] + map.upper_corner[axis]) break;
      at[axis] = map.lower_corner[axis];
    }
    if (axis == kRank) ++at[kRank];
  }
  barrier.complete_tx(2 * map.box[0] * map.box[1]);
}

inline void tma_store(const void* from, const TensorMap& map, int x, int y) {
  for_box(from, map, {x, y, 0, 0}, [](u32 address, u16* element) {
    if (element) *element = shared_element(address);
  });
}
inline void tma_store_commit() {}
template <int kPending>
void tma_store_wait_read() {}
inline void tma_store_wait_all() {}

/// Copies between this lane's two elements of each of `count` matrices and shared memory.
inline void move_matrices(u32* fragment, int count, u32 row, bool transposed, bool stores) {
  with_all_lanes(row, [&](auto row_of) {
    for (int i = 0; i < 2 * count; ++i) {
      const int r = threadIdx.x % 32 / 4;
      const int c = threadIdx.x % 4 * 2 + i % 2;
      u16& held = ((u16*)fragment)[i];
      u16& stored =
          shared_element(row_of(i / 2 * 8 + (transposed ? c : r)) + 2 * (transposed ? r : c));
      (stores ? stored : held) = stores ? held : stored;
    }
  });
}

inline void ldmatrix(u32 (&fragment)[4], u32 row) { move_matrices(fragment, 4, row, false, false); }
inline void ldmatrix_transposed(u32 (&fragment)[4], u32 row) {
  move_matrices(fragment, 4, row, true, false);
}
inline void stmatrix(u32 row, const u32 (&fragment)[4]) {
  move_matrices((u32*)fragment, 4, row, false, true);
}
inline void stmatrix_transposed(u32 row, u32 first, u32 second) {
  u32 fragment[] = {first, second};
  move_matrices(fragment, 2, row, true, true);
}

// Arithmetic.

inline float exp2_approx(float x) { return exp2f(x); }
inline float rcp_approx(float x) { return 1 / x; }

template <class T>
u32 pack_pair(T, float low, float high, bool relu = false) {
  const auto bits = [&](float value) { return u32(T(relu ? scalar::relu(value) : value).bits); };
  return bits(low) | bits(high) << 16;
}

template <class T>
u32 max_pair(T, u32 a, u32 b) {
  return pack_pair(T(), scalar::max<float>(from_bits<T>(a), from_bits<T>(b)),
                   scalar::max<float>(from_bits<T>(a >> 16), from_bits<T>(b >> 16)));
}

template <class T>
void mma_sync(T, float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  struct Operands {
    float a[4][2];
    float b[2][2];
  } mine;
  for (int i = 0; i < 8; ++i) mine.a[i / 2][i % 2] = from_bits<T>(a[i / 2] >> i % 2 * 16);
  for (int i = 0; i < 4; ++i) mine.b[i / 2][i % 2] = from_bits<T>((i < 2 ? b0 : b1) >> i % 2 * 16);
  with_all_lanes(mine, [&](auto of_lane) {
    const int lane = threadIdx.x % 32;
    for (int quad = 0; quad < 4; ++quad) {
      const Operands& row = of_lane(lane / 4 * 4 + quad);
      for (int i = 0; i < 4; ++i) {
        const Operands& column = of_lane((lane % 4 * 2 + i % 2) * 4 + quad);
        for (int k = 0; k < 4; ++k)
          d[i] += row.a[k / 2 * 2 + i / 2][k % 2] * column.b[k / 2][k % 2];
      }
    }
  });
}

template <class T>
void mma_sync(T, float (&d)[4], u32 a0, u32 a1, u32 b) {
  mma_sync(T(), d, {a0, a1, 0, 0}, b, 0);
}

inline void wgmma_fence() {}
inline void wgmma_commit() {}
inline void wgmma_overlap_with(float x) {
  if (x < 0) __builtin_trap();
}
template <int kPending>
void wgmma_wait() {
  __syncwarp();
}
inline void fence_accumulators(float&) {}
inline void fence_accumulators(int&) {}

/// The 16 elements of row `mn` of a, or of column `mn` of b, in the matrix that `descriptor`
/// describes.
inline void read_operand(u64 descriptor, bool is_transposed, int mn, const float* values,
                         float (&to)[16]) {
  const u32 start = (descriptor & 0x3fff) << 4;
  const u32 leading = (descriptor >> 16 & 0x3fff) << 4;
  const u32 stride = (descriptor >> 32 & 0x3fff) << 4;
  const u32 width = descriptor >> 62 == 0 ? 16 : 256 >> (descriptor >> 62);
  const char* shared = dynamic_shared();
  for (int k = 0; k < 16; ++k) {
    const u32 offset =
        is_transposed ? 2 * mn / width * leading + 2 * mn % width + k / 8 * stride + k % 8 * width
                      : mn / 8 * stride + mn % 8 * width + 2 * k / width * leading + 2 * k % width;
    to[k] = values[*(const u16*)(shared + swizzled(start + offset, width))];
  }
}

template <class T, int N>
struct MmaAtom {
  static void multiply_anew(float (&d)[N / 2], u64 a, u64 b) {
    memset(d, 0, sizeof d);
    multiply<0>(d, a, b);
  }

  template <int kTransposeB>
  static void multiply(float (&d)[N / 2], u64 a, u64 b) {
    float rows[2][16];
    for (int i = 0; i < 2; ++i) {
      const int row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * i;
      read_operand(a, false, row, values(), rows[i]);
    }
    accumulate(d, rows, b, kTransposeB);
  }

  template <int kTransposeB>
  static void multiply(float (&d)[N / 2], const u32 (&a)[4], u64 b) {
    float rows[2][16];
    with_all_lanes(a, [&](auto a_of) {
      for (int i = 0; i < 32; ++i) {
        const int k = i % 16;
        const u32 pair = a_of(threadIdx.x % 32 / 4 * 4 + k % 8 / 2)[k / 8 * 2 + i / 16];
        rows[i / 16][k] = values()[u16(pair >> k % 2 * 16)];
      }
    });
    accumulate(d, rows, b, kTransposeB);
  }

 private:
  /// By their bits. Converting each anew would take most of the tests' time.
  static const float* values() {
    static float table[1 << 16];
    for (static int bits = 0; bits < 1 << 16; ++bits) table[bits] = from_bits<T>(bits);
    return table;
  }

  static void accumulate(float* d, const float (&rows)[2][16], u64 b, bool is_transposed) {
    for (int i = 0; i < N / 4; ++i) {
      float column[16];
      read_operand(b, is_transposed, i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, values(), column);
      float* pair = d + i / 2 * 4 + i % 2;
      for (int k = 0; k < 16; ++k) {
        pair[0] += rows[0][k] * column[k];
        pair[2] += rows[1][k] * column[k];
      }
    }
  }
};

template <class A, class B, int N>
struct ByteMmaAtom {
  template <class Sum>
  static void multiply(Sum (&d)[N / 2], u64 a, u64 b, bool accumulates) {
    Sum rows[2][32];
    for (int i = 0; i < 2; ++i) {
      read<A>(a, threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * i, rows[i]);
    }
    for (int i = 0; i < N / 4; ++i) {
      Sum column[32];
      read<B>(b, i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, column);
      Sum* pair = d + i / 2 * 4 + i % 2;
      if (!accumulates) pair[0] = pair[2] = 0;
      for (int k = 0; k < 32; ++k) {
        pair[0] += rows[0][k] * column[k];
        pair[2] += rows[1][k] * column[k];
      }
    }
  }

 private:
  /// As `read_operand`, for a swizzled K-major matrix of bytes.
  template <class T, class Sum>
  static void read(u64 descriptor, int mn, Sum (&to)[32]) {
    static Sum values[256];
    for (static int bits = 0; bits < 256; ++bits) values[bits] = from_bits<T>(bits);
    const u32 width = 256 >> (descriptor >> 62);
    const u32 row =
        (descriptor & 0x3fff) * 16 + mn / 8 * (descriptor >> 32 & 0x3fff) * 16 + mn % 8 * width;
    for (int k = 0; k < 32; k += 16) {
      const u8* chunk = (const u8*)dynamic_shared() + swizzled(row + k, width);
      for (int i = 0; i < 16; ++i) to[k + i] = values[chunk[i]];
    }
  }
};

}  // namespace netlap
