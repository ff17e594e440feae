// A convolution or matrix product with few channels on one side, for a generated kernel that goes
// on to work on each thread's results. Memory limits such a layer, and the libraries' tiles would
// be mostly empty.
//
// A product does not depend on the order of its depth, nor on that of its columns. Both are chosen
// here so that what a lane loads from a row, 8 or 16 adjacent bytes, is its share of the tensor
// cores' operand as it is, and so that its accumulators are adjacent channels of the result. The
// activations therefore never pass through shared memory. Only the weights lie there, in that
// order. A first layer can also read the planes of a model's input, in any type, where they lie.
//
// A block keeps to 32 columns, or else takes whole rows: it then holds a tile of a in registers,
// and goes through the columns 32 at a time. Each warp gathers its rows in shared memory and stores
// them as one run, since a store to a part of a 32-byte sector is slow.
#include "ops/cuda/kernels/portable/shared_memory.cuh"
#include "ops/cuda/kernels/portable/sliding_window.cuh"
#include "ops/cuda/kernels/portable/warp_mma.cuh"

namespace netlap {

/// The `tiles` of a generated kernel; see FusedProblem. `S` has the constants that
/// offer_narrow_product.cpp writes. A *unit* is the channels of one tap that a lane loads at once,
/// and a *chunk* is four units, one for each of the lanes that share a row.
template <class T, class Source, class Result, class S, SlidingWindow kWindow>
class NarrowProduct : public WholeBlock {
 public:
  /// `bias` may be null. `c` is for a block that takes whole rows.
  NarrowProduct(const Source* a, const T* b, const T* bias, T* c) : a_(a), c_(c) {
    if constexpr (S::kTakesWholeRows) load_rows(first_row_ + S::kSplits * kTileRows);
    const int first_column = blockIdx.x % S::kColumnBlocks * kPartColumns;
    UNROLL for (int done = 0; done < kSlots; done += S::kThreads) {
      const u32 slot = done + threadIdx.x;
      const int atom_column = slot % 32 / 4;
      const int column = first_column + slot / kSlotsOfPart * kPartColumns +
                         atom_column / 2 * S::kWidth + slot / 32 % kAtoms * 2 + atom_column % 2;
      const u32 unit = slot % kSlotsOfPart / (32 * kAtoms) * 4 + slot % 4;
      if (slot < kSlots) weights()[slot] = load_weights(b, unit, column);
    }
    const auto bias_of = [&](int column) {
      return bias && column < S::kColumns ? float(bias[column]) : 0.0F;
    };
    if constexpr (S::kTakesWholeRows) {
      for (int i = threadIdx.x; i < S::kParts * kPartColumns; i += S::kThreads) {
        shared_bias()[i] = bias_of(i);
      }
    } else {
      UNROLL for (int i = 0; i < S::kWidth; ++i) {
        bias_[i] = bias_of(first_column + threadIdx.x % 4 * S::kWidth + i);
      }
    }
    __syncthreads();
  }

  bool next() {
    if (S::kTakesWholeRows && ++part_ < S::kParts) return true;
    if (S::kTakesWholeRows && first_row_ >= 0) store_rows();
    part_ = 0;
    return (first_row_ += S::kSplits * kTileRows) < S::kRows;
  }

  void multiply() {
    if constexpr (S::kTakesWholeRows) {
      bias_ =
          load<S::kWidth, 4>(shared_bias() + part_ * kPartColumns + threadIdx.x % 4 * S::kWidth);
    }
    UNROLL for (int u = 0; u < S::kResults; ++u) {
      UNROLL for (int i = 0; i < S::kWidth; ++i) sums_[u / 2][i / 2][u % 2 * 2 + i % 2] = bias_[i];
    }
    if constexpr (S::kTakesWholeRows) {
      UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) add_products(rows_[chunk], chunk);
      // The next tile arrives during this one's last epilogue.
      if (part_ == S::kParts - 1) load_rows(first_row_ + S::kSplits * kTileRows);
    } else {
      Origin origins[S::kResults];
      UNROLL for (int u = 0; u < S::kResults; ++u) origins[u] = origin_of(first_row_, u);
      UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
        Unit rows[S::kResults];
        UNROLL for (int u = 0; u < S::kResults; ++u) rows[u] = load_unit(origins[u], chunk);
        add_products(rows, chunk);
      }
    }
  }

  /// Of the part of the columns, in a block that takes whole rows.
  u32 index() const { return part_; }
  T* at(int u, int column) const {
    return staged() + (8 * u + threadIdx.x % 32 / 4) * S::kColumns + part_ * kPartColumns + column;
  }

  bool is_inside(int u) const { return S::kRows % kTileRows == 0 || position(u) < S::kRows; }
  int position(int u) const { return row_of(first_row_, u); }

  Vector<Result, S::kWidth> values(int u) const {
    Vector<Result, S::kWidth> results;
    UNROLL for (int i = 0; i < S::kWidth; ++i) {
      results[i] = Result(sums_[u / 2][i / 2][u % 2 * 2 + i % 2]);
    }
    return results;
  }

  /// Shared memory that the caller may use after the last tile. All threads must call.
  void* release() const {
    __syncthreads();
    return dynamic_shared();
  }

 private:
  using Unit = Vector<u32, S::kUnit / 2>;
  using Origin = WindowOrigin<kWindow>;

  static constexpr int kTaps = kWindow.taps();
  static constexpr int kUnitsOfTap = S::kChannels / S::kUnit;
  static constexpr int kUnits = kTaps * kUnitsOfTap;
  static constexpr int kChunks = (kUnits + 3) / 4;
  static constexpr int kAtoms = S::kWidth / 2;  // of 8 columns each
  static constexpr int kTileRows = S::kThreads / 4 * S::kResults;
  static constexpr int kWarpRows = 8 * S::kResults;
  static constexpr int kPartColumns = 4 * S::kWidth;
  static constexpr int kSlotsOfPart = kChunks * kAtoms * 32;
  static constexpr int kSlots = S::kParts * kSlotsOfPart;

  static Unit* weights() { return reinterpret_cast<Unit*>(dynamic_shared()); }
  static float* shared_bias() { return reinterpret_cast<float*>(weights() + kSlots); }

  /// This warp's rows of the result.
  static T* staged() {
    return reinterpret_cast<T*>(shared_bias() + S::kParts * kPartColumns) +
           threadIdx.x / 32 * kWarpRows * S::kColumns;
  }

  void store_rows() const {
    const int first_row = first_row_ + threadIdx.x / 32 * kWarpRows;
    const int count = scalar::min<int>(kWarpRows, S::kRows - first_row) * S::kColumns;
    __syncwarp();
    UNROLL for (int done = 0; done < kWarpRows * S::kColumns; done += 32 * 8) {
      const int i = done + threadIdx.x % 32 * 8;
      if (i >= count) continue;
      store_global(c_ + i64(first_row) * S::kColumns + i, *reinterpret_cast<uint4*>(staged() + i));
    }
    __syncwarp();
  }

  static int row_of(int first_row, int u) {
    return first_row + (threadIdx.x / 32 * S::kResults + u) * 8 + threadIdx.x % 32 / 4;
  }

  static Origin origin_of(int first_row, int u) {
    const int row = row_of(first_row, u);
    return Origin::of(S::kRows % kTileRows == 0 || row < S::kRows ? row : S::kRows - 1);
  }

  void load_rows(int first_row) {
    if (first_row >= S::kRows) return;
    UNROLL for (int u = 0; u < S::kResults; ++u) {
      const Origin origin = origin_of(first_row, u);
      UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) rows_[chunk][u] =
          load_unit(origin, chunk);
    }
  }

  void add_products(const Unit (&rows)[S::kResults], int chunk) {
    const Unit* of_part = weights() + (S::kTakesWholeRows ? part_ * kSlotsOfPart : 0);
    UNROLL for (int atom = 0; atom < kAtoms; ++atom) {
      const Unit w =
          load<S::kUnit / 2>(&of_part[(chunk * kAtoms + atom) * 32 + threadIdx.x % 32][0]);
      UNROLL for (int i = 0; i < S::kUnit / 2; i += 2) {
        UNROLL for (int u = 0; u < S::kResults; u += 2) {
          mma_sync(T(), sums_[u / 2][atom],
                   {rows[u][i], rows[u + 1][i], rows[u][i + 1], rows[u + 1][i + 1]}, w[i],
                   w[i + 1]);
        }
      }
    }
  }

  static Unit load_weights(const T* b, u32 unit, int column) {
    if (unit >= kUnits || column >= S::kColumns) return {};
    const int tap = S::kReversesTaps ? kTaps - 1 - unit / kUnitsOfTap : unit / kUnitsOfTap;
    const T* first = b + column * S::kColumnStride + tap * S::kTapStride +
                     unit % kUnitsOfTap * S::kUnit * S::kChannelStride;
    Unit words;
    UNROLL for (int i = 0; i < S::kUnit / 2; ++i) {
      words[i] = first[2 * i * S::kChannelStride].bits |
                 u32(first[(2 * i + 1) * S::kChannelStride].bits) << 16;
    }
    return words;
  }

  /// Zeros in the padding, and past the last unit.
  Unit load_unit(const Origin& origin, int chunk) const {
    const u32 unit = 4 * chunk + threadIdx.x % 4;
    const u32 tap = (kUnitsOfTap % 4 == 0 ? 4 * chunk : unit) / kUnitsOfTap;
    const int channel = (unit - tap * kUnitsOfTap) * S::kUnit;
    const bool exists = (4 * chunk + 3 < kUnits || unit < kUnits) & origin.is_inside(tap);
    Unit words{};
    if constexpr (S::kPlanes > 0) {
      const Source* from =
          a_ + (origin.image * (S::kPlanes - 1) * S::kPitch + origin.pixel + Origin::offset(tap));
      float values[S::kUnit] = {};
      UNROLL for (int i = 0; i < S::kPlanes; ++i) {
        if (exists) values[i] = from[i * S::kPitch];
      }
      UNROLL for (int i = 0; i < S::kUnit / 2; ++i) {
        words[i] = pack_pair(T(), values[2 * i], values[2 * i + 1]);
      }
    } else {
      const T* from =
          a_ + i64(origin.pixel) * S::kPitch + (Origin::offset(tap) * i64(S::kPitch) + channel);
      if (exists) words = load<S::kUnit / 2>(reinterpret_cast<const u32*>(from));
    }
    return words;
  }

  const Source* a_;
  T* c_;
  int first_row_ = (int(blockIdx.x / S::kColumnBlocks) - S::kSplits) * kTileRows;
  int part_ = S::kParts - 1;
  Unit rows_[S::kTakesWholeRows ? kChunks : 1][S::kResults];
  Vector<float, S::kWidth> bias_;
  float sums_[S::kResults / 2][kAtoms][4];
};

}  // namespace netlap
