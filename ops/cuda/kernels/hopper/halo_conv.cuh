// A convolution with few channels, or small groups, with a generated epilogue. As an implicit GEMM
// it would load each input pixel once for each tap, and the L2 cache would limit it. Here a block
// keeps the weights of its output channels in shared memory, and a tile's input pixels are loaded
// once, with the halo that the window reaches.
//
// A tile is 128 consecutive output positions, so its input is a range of consecutive pixels, in
// which a tap is a constant offset. Each lane gives `ldmatrix` the address of its pixel under the
// tap, or that of a row of zeros if the tap is in the padding. In a wide image, the rows of the
// window are far apart; each is then a *band* of taps with a range of its own.
//
// Warpgroups share nothing but the weights. Each has its own tiles and its own ring of stages, so
// one has the tensor cores while another runs its epilogue.
#include "ops/cuda/kernels/pipeline/epilogue.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/warp_specialization.cuh"
#include "ops/cuda/kernels/portable/fast_math.cuh"
#include "ops/cuda/kernels/portable/sliding_window.cuh"

namespace netlap {

/// The `tiles` of a generated kernel with `block_per_warpgroup`; see FusedProblem. `S` has the
/// constants that offer_halo_conv.cpp writes.
template <class T, class S, SlidingWindow kWindow>
class HaloConv {
 public:
  /// `bias` may be null.
  HaloConv(const TensorMap& map, const T* weights, const T* bias) : map_(map), bias_(bias) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
    ring().start([&](State state) { load_stage(state); }, thread());
    if (threadIdx.x < 32) shared_.zeros[threadIdx.x] = 0;
    load_weights(weights);
    fence_async_proxy();
    __syncthreads();
  }

  /// A tile's result lies in its last stage, which is therefore released only now.
  bool next() {
    if (turn_ >= 0) {
      fence_async_proxy();
      release_stage(last_state());
    }
    return has_tile(++turn_);
  }

  void multiply() const {
    float d[2][S::kMmaColumns / 2] = {};
    Origin origins[2];
    const int first_pixel = Origin::of(first_row()).pixel;
    UNROLL for (int atom = 0; atom < 2; ++atom) {
      const int row = first_row() + 64 * atom + thread() / 32 * 16 + thread() % 16;
      origins[atom] = Origin::of(row < S::kRows ? row : S::kRows - 1);
      origins[atom].pixel -= first_pixel;
      if constexpr (S::kHasBias) {
        add_bias(d[atom], bias_ + first_column(), S::kColumns - first_column());
      }
    }
    fence_accumulators(d);
    State state{u32(turn_ * kKTiles)};
    UNROLL for (int k_tile = 0; k_tile < kKTiles; ++k_tile, ++state) {
      ring().consumer_wait(state);
      __syncwarp();
      UNROLL for (int tap = 0; tap < S::kBandTaps; ++tap) {
        multiply_tap(d, origins, shared_address(stage(state)), k_tile, tap);
      }
      if (k_tile + 1 < kKTiles) release_stage(state);
    }
    wgmma_wait<0>();
    fence_accumulators(d);
    sync();
    UNROLL for (int atom = 0; atom < 2; ++atom) {
      result().store(Fragments<S::kMmaColumns>::template round_to<T>(d[atom]),
                     64 * atom + thread() / 32 * 16);
    }
    sync();
  }

  u32 index() const { return split() * S::kColumnTiles + blockIdx.x % S::kColumnTiles; }
  int first_row() const { return first_row(turn_); }
  const T* at(int row, int column) const { return result().template at<T>(row, column); }
  static u32 thread() { return threadIdx.x % 128; }
  void sync() const { named_barrier_sync<128>(1 + warpgroup_); }

  void* release() const {
    sync();
    return stage({});
  }

 private:
  using State = PipelineState<S::kStages>;
  using Origin = WindowOrigin<kWindow>;

  static constexpr int kTileRows = 128;
  static constexpr int kRowTiles = (S::kRows + kTileRows - 1) / kTileRows;
  static constexpr int kSplits = S::kBlocksOfColumn * S::kWarpgroups;
  static constexpr int kTaps = kWindow.taps();
  static constexpr int kBands = kTaps / S::kBandTaps;
  /// A stage holds one band's pixels, with kBoxChannels of their channels.
  static constexpr int kKTiles = (S::kDepth + S::kBoxChannels - 1) / S::kBoxChannels * kBands;
  static constexpr int kPixelBytes = 2 * S::kBoxChannels;
  static constexpr int kBytesOfBox = S::kBoxPixels * kPixelBytes;

  struct Shared {
    char stages[S::kWarpgroups][S::kStages][S::kStageBytes];
    /// K-major, where the depth is that of each tap in turn.
    SwizzledTile<S::kMmaColumns, 64> weights[(kTaps * S::kDepth + 63) / 64];
    u32 zeros[32];
    RefillRing<S::kStages, 4> rings[S::kWarpgroups];
  };

  auto& ring() const { return shared_.rings[warpgroup_]; }
  char* stage(State state) const { return shared_.stages[warpgroup_][state.index()]; }
  State last_state() const { return {u32(turn_ * kKTiles + kKTiles - 1)}; }
  auto& result() const {
    return *reinterpret_cast<SwizzledTile<kTileRows, 64>*>(stage(last_state()));
  }

  /// With few tiles, every block gets one before any gets two.
  int split() const { return warpgroup_ * S::kBlocksOfColumn + blockIdx.x / S::kColumnTiles; }
  bool has_tile(int turn) const { return turn * kSplits + split() < kRowTiles; }
  int first_row(int turn) const {
    const int tile = turn * kSplits + split();
    return (S::kBackwards ? kRowTiles - 1 - tile : tile) * kTileRows;
  }

  static int first_column() { return blockIdx.x % S::kColumnTiles * S::kTileColumns; }
  static int first_channel() { return first_column() / S::kGroupColumns * S::kGroupChannels; }

  void load_stage(State state) const {
    const int turn = state.count / kKTiles;
    const int k_tile = state.count % kKTiles;
    if (!has_tile(turn)) return;
    const int channel = first_channel() + k_tile / kBands * S::kBoxChannels;
    const int pixel =
        Origin::of(first_row(turn)).pixel + Origin::offset(k_tile % kBands * S::kBandTaps);
    Mbarrier& full = ring().producer_expect(state, S::kBoxes * kBytesOfBox);
    UNROLL for (int box = 0; box < S::kBoxes; ++box) {
      tma_load(stage(state) + box * kBytesOfBox, full, map_, channel, pixel + box * S::kBoxPixels);
    }
  }

  void release_stage(State state) const {
    __syncwarp();
    ring().consumer_release(state, [&](State later) { load_stage(later); });
  }

  /// A unit is 8 adjacent weights: along the depth, or for a data gradient along the columns.
  /// Weights between different groups are zeros.
  void load_weights(const T* weights) {
    constexpr int kDepthUnits = S::kIsGradient ? S::kDepth : S::kDepth / 8;
    constexpr int kUnits = kTaps * S::kDepth * S::kMmaColumns / 8;
    constexpr int kThreads = 128 * S::kWarpgroups;
    constexpr int kInFlight = 10;
    constexpr int kInner = S::kIsGradient ? S::kGroupColumns : S::kGroupChannels;
    NO_UNROLL for (u32 first = threadIdx.x; first < kUnits; first += kInFlight * kThreads) {
      Vector<T, 8> units[kInFlight];
      UNROLL for (int i = 0; i < 2 * kInFlight; ++i) {
        const u32 unit = first + i % kInFlight * kThreads;
        const u32 depth = unit % kDepthUnits * (S::kDepth / kDepthUnits);
        const u32 tap = unit / kDepthUnits % kTaps;
        const u32 row = unit / (kDepthUnits * kTaps) * (S::kIsGradient ? 8 : 1);
        const u32 k = tap * S::kDepth + depth;
        const u32 channel = first_channel() + depth;
        const u32 column = first_column() + row;
        if (i < kInFlight) {
          const u32 outer = S::kIsGradient ? channel : column;
          const u32 offset = (outer * kTaps + (S::kIsGradient ? kTaps - 1 - tap : tap)) * kInner +
                             (S::kIsGradient ? column : channel) % kInner;
          const bool exists = unit < kUnits && column < S::kColumns &&
                              channel / S::kGroupChannels == column / S::kGroupColumns;
          units[i] = exists ? load<8>(weights + offset) : Vector<T, 8>{};
        } else if (unit < kUnits) {
          store_weights(units[i - kInFlight], row, k);
        }
      }
    }
  }

  void store_weights(const Vector<T, 8>& unit, u32 row, u32 k) {
    auto& tile = shared_.weights[k / 64];
    if constexpr (S::kIsGradient) {
      UNROLL for (int j = 0; j < 8; ++j) tile.template at<T>(row + j, k % 64)[k % 8] = unit[j];
    } else {
      store<8>(tile.template at<T>(row, k % 64), unit);
    }
  }

  /// Starts the products of one tap of a band. The next batch's `ldmatrix` overlaps with each.
  void multiply_tap(float (&d)[2][S::kMmaColumns / 2], const Origin (&origins)[2], u32 pixels,
                    int k_tile, int tap_of_band) const {
    const int tap = k_tile % kBands * S::kBandTaps + tap_of_band;
    const int depth = k_tile / kBands * S::kBoxChannels;
    u32 rows[2];
    UNROLL for (int atom = 0; atom < 2; ++atom) {
      u32 offset = (origins[atom].pixel + Origin::offset(tap_of_band)) * kPixelBytes +
                   thread() % 32 / 16 * 16;
      offset ^= (offset >> 7) % (kPixelBytes / 16) * 16;
      // The zeros are read from the same banks as the pixel would be, so they add no conflict.
      rows[atom] = origins[atom].is_inside(tap) ? pixels + offset
                                                : shared_address(shared_.zeros) + offset % 128;
    }
    UNROLL for (int first = 0; first < S::kBoxChannels; first += S::kBatchDepth) {
      if (depth + first >= S::kDepth) continue;
      u32 a[S::kBatchDepth / 16][2][4];
      UNROLL for (int k = 0; k < S::kBatchDepth; k += 16) {
        if (depth + first + k >= S::kDepth) continue;
        UNROLL for (int atom = 0; atom < 2; ++atom) {
          ldmatrix(a[k / 16][atom], rows[atom] ^ 2 * (first + k));
        }
      }
      wgmma_fence();
      UNROLL for (int k = 0; k < S::kBatchDepth; k += 16) {
        if (depth + first + k >= S::kDepth) continue;
        const int step = (tap * S::kDepth + depth + first + k) / 16;
        const u64 b = k_tile_descriptor(shared_.weights, step % 4) +
                      step / 4 * sizeof shared_.weights[0] / 16;
        UNROLL for (int atom = 0; atom < 2; ++atom) wgmma<T, false>(d[atom], a[k / 16][atom], b);
      }
      wgmma_commit();
      wgmma_wait<1>();
    }
  }

  const TensorMap& map_;
  const T* bias_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warpgroup_ = uniform_warp_index() / 4;
  int turn_ = -1;
};

}  // namespace netlap
