// What becomes of a warp's accumulators. See wgmma.cuh for their layout.
#include "ops/cuda/kernels/pipeline/wgmma.cuh"
#include "ops/cuda/kernels/portable/warp_mma.cuh"

namespace netlap {

/// Adds `bias[column]` in the first `columns` columns, a multiple of 8.
template <class T, int kCount>
inline void add_bias(float (&d)[kCount], const T* bias, int columns = 2 * kCount) {
  UNROLL for (int group = 0; group < kCount / 4; ++group) {
    const T* from = bias + 8 * group + threadIdx.x % 4 * 2;
    const Vector<T, 2> pair = 8 * group < columns ? load<2>(from) : Vector<T, 2>{};
    UNROLL for (int i = 0; i < 4; ++i) d[4 * group + i] += pair[i % 2];
  }
}

/// A warp's 16 rows of 16-bit elements, in registers. `at[step]` is a 16 x 16 matrix, as `stmatrix`
/// takes it, and `wgmma` for its a.
template <int kColumns>
struct Fragments {
  u32 at[kColumns / 16][4];

  template <class T>
  static Fragments round_to(const float (&d)[kColumns / 2], bool relu = false) {
    Fragments result;
    UNROLL for (int i = 0; i < kColumns / 4; ++i) {
      result.at[i / 4][i % 4] = pack_pair(T(), d[2 * i], d[2 * i + 1], relu);
    }
    return result;
  }

  /// The element in the place of accumulator `i`.
  template <class T>
  T element(int i) const {
    return from_bits<T>(at[i / 8][i / 2 % 4] >> i % 2 * 16);
  }
};

/// A row-major tile of 16-bit elements in shared memory. Its chunks of 16 bytes are swizzled, so
/// that neither a row nor a column has bank conflicts. With 64 columns it is a box of TMA's.
template <int kRows, int kColumns>
class SwizzledTile {
 public:
  /// Eight adjacent elements, from a column that is a multiple of 8.
  template <class T>
  const T* at(int row, int column) const {
    return reinterpret_cast<const T*>(bytes_ + offset_of(row, column / 8));
  }

  template <class T>
  T* at(int row, int column) {
    return reinterpret_cast<T*>(bytes_ + offset_of(row, column / 8));
  }

  /// By a whole warp, from the first column on. `first_row` is a multiple of 8.
  template <int kStored = kColumns>
  void store(const Fragments<kStored>& fragments, int first_row = 0) {
    UNROLL for (int step = 0; step < kStored / 16; ++step) {
      stmatrix(address_for_lane(first_row, step), fragments.at[step]);
    }
  }

  Fragments<kColumns> load(int first_row = 0) const {
    Fragments<kColumns> fragments;
    UNROLL for (int step = 0; step < kColumns / 16; ++step) {
      ldmatrix(fragments.at[step], address_for_lane(first_row, step));
    }
    return fragments;
  }

  /// 16 rows and 16 columns.
  Fragments<16> load(int first_row, int first_column) const {
    Fragments<16> fragments;
    ldmatrix(fragments.at[0], address_for_lane(first_row, first_column / 16));
    return fragments;
  }

  Fragments<16> load_transposed(int first_row, int first_column) const {
    u32 parts[4];
    ldmatrix_transposed(parts, address_for_lane(first_row, first_column / 16));
    return {{{parts[0], parts[2], parts[1], parts[3]}}};
  }

 private:
  static constexpr int kRowBytes = 2 * kColumns;

  static u32 offset_of(u32 row, u32 chunk) { return row * kRowBytes + (chunk ^ row % 8) * 16; }

  u32 address_for_lane(int first_row, int step) const {
    const u32 lane = threadIdx.x % 32;
    return shared_address(bytes_) + first_row * kRowBytes +
           offset_of(lane % 16, 2 * step + lane / 16);
  }

  char bytes_[kRows * kRowBytes];
};

}  // namespace netlap
