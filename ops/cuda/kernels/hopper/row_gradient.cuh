// The weight gradient of a unit-stride convolution on Hopper, for channel counts and dilations that
// fit the libraries' tiles badly.
//
// This is a split-K product whose K runs over the pixels. A block computes one row of the filter,
// for a group of input and of output channels, and its K tiles are segments of image rows. A
// segment of x is loaded once, and every tap reads it at an offset of its own. Each warp takes a
// slice of 16 channels of some tap, so taps and channels together fill wgmma's 64 rows. In shared
// memory the channels lie in planes of 32, one TMA box each.
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/tile_scheduler.cuh"
#include "ops/cuda/kernels/pipeline/wgmma.cuh"

namespace netlap::row_gradient {

/// `S` has the constants that offer_row_gradient.cpp writes.
template <class T, class S>
class Block {
 public:
  /// The maps are those of x and dy.
  explicit Block(const TensorMap* maps) : maps_(maps) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  /// `partials` is [split, filter row, tap, input channel, output channel].
  void run(float* partials) const {
    shared_.ring.start([&](State state) { load(state); });
    Accumulators d = {};
    u32 offsets[S::kAtoms];
    UNROLL for (int atom = 0; atom < S::kAtoms; ++atom) {
      offsets[atom] = offset_of(slice_of(atom) % kSlices);
    }
    NO_UNROLL for (State state; Scheduler::has_tile(state.count); ++state) {
      multiply(state, offsets, d);
      shared_.ring.consumer_release(state, [&](State later) { load(later); });
    }
    UNROLL for (int atom = 0; atom < S::kAtoms; ++atom) {
      if (slice_of(atom) < kSlices) store_slice(partials, slice_of(atom), d[atom]);
    }
  }

 private:
  static constexpr int kWarps = 8;
  static constexpr int kPixelBytes = 64;  ///< in one plane
  static constexpr int kSlices = S::kTaps * 2 * S::kInputPlanes;
  static constexpr int kInputGroups = S::kInputs / (32 * S::kInputPlanes);
  static constexpr int kOutputGroups = S::kOutputs / (32 * S::kOutputPlanes);
  static constexpr int kFilterTiles = S::kFilterRows * kInputGroups * kOutputGroups;

  /// Its rows are the segments, and its columns the tiles of the filter. So a block keeps its tile,
  /// and all move through the images together, which lets the L2 cache serve all but the first
  /// read.
  using Scheduler =
      TileScheduler<S::kImages * S::kRows * S::kSegments, kFilterTiles, S::kSplits * kFilterTiles>;
  using State = PipelineState<S::kStages>;
  using Accumulators = float[S::kAtoms][16 * S::kOutputPlanes];

  struct Stage {
    char x[S::kInputPlanes][S::kSpan * kPixelBytes];
    char dy[S::kOutputPlanes][S::kSegment * kPixelBytes];
  };

  struct Shared {
    Stage stages[S::kStages];
    RefillRing<S::kStages, kWarps> ring;
  };

  static int split() { return Scheduler::row(0); }
  static u32 filter_tile() { return Scheduler::column(0); }
  static int filter_row() { return filter_tile() % S::kFilterRows; }
  static int first_input() {
    return filter_tile() / S::kFilterRows % kInputGroups * 32 * S::kInputPlanes;
  }
  static int first_output() {
    return filter_tile() / (S::kFilterRows * kInputGroups) * 32 * S::kOutputPlanes;
  }
  static int slice_of(int atom) { return atom * kWarps + threadIdx.x / 32; }

  /// Of this lane's row for the `ldmatrix` of the slice's first 16 pixels, in the 64-byte swizzle.
  static u32 offset_of(int slice) {
    const int lane = threadIdx.x % 32;
    const int pixel = slice / (2 * S::kInputPlanes) * S::kColumnDilation + lane / 16 * 8 + lane % 8;
    const int chunk = slice % 2 * 2 + lane / 8 % 2;
    return (slice / 2 % S::kInputPlanes * S::kSpan + pixel) * kPixelBytes +
           (chunk ^ pixel / 2 % 4) * 16;
  }

  /// By one thread.
  void load(State state) const {
    if (!Scheduler::has_tile(state.count)) return;
    const u32 segment = Scheduler::row(state.count);
    const int column = segment % S::kSegments * S::kSegment;
    const int row = segment / S::kSegments % S::kRows;
    const int image = segment / S::kSegments / S::kRows;
    Stage& stage = shared_.stages[state.index()];
    Mbarrier& full = shared_.ring.producer_expect(state, sizeof stage);
    UNROLL for (int plane = 0; plane < S::kInputPlanes; ++plane) {
      tma_load(stage.x[plane], full, maps_[0], first_input() + 32 * plane, column - S::kPadLeft,
               row + filter_row() * S::kRowDilation - S::kPadTop, image);
    }
    UNROLL for (int plane = 0; plane < S::kOutputPlanes; ++plane) {
      tma_load(stage.dy[plane], full, maps_[1], first_output() + 32 * plane, column, row, image);
    }
  }

  void multiply(State state, const u32 (&offsets)[S::kAtoms], Accumulators& d) const {
    const Stage& stage = shared_.stages[state.index()];
    shared_.ring.consumer_wait(state);
    __syncwarp();
    fence_accumulators(d);
    UNROLL for (int pixel = 0; pixel < S::kSegment; pixel += 16) {
      u32 x[S::kAtoms][4];
      UNROLL for (int atom = 0; atom < S::kAtoms; ++atom) {
        ldmatrix_transposed(x[atom], shared_address(stage.x) + offsets[atom] + pixel * kPixelBytes);
      }
      const u64 dy = matrix_descriptor(shared_address(stage.dy) + pixel * kPixelBytes,
                                       sizeof stage.dy[0], 8 * kPixelBytes, Swizzle::k64Bytes);
      wgmma_fence();
      UNROLL for (int atom = 0; atom < S::kAtoms; ++atom) wgmma<T, true>(d[atom], x[atom], dy);
      wgmma_commit();
      wgmma_wait<1>();
    }
    wgmma_wait<0>();
    fence_accumulators(d);
  }

  static void store_slice(float* partials, int slice, const float (&d)[16 * S::kOutputPlanes]) {
    const int lane = threadIdx.x % 32;
    const i64 tap =
        (split() * S::kFilterRows + filter_row()) * S::kTaps + slice / (2 * S::kInputPlanes);
    const int input = first_input() + slice % (2 * S::kInputPlanes) * 16 + lane / 4;
    float* to = partials + (tap * S::kInputs + input) * S::kOutputs + first_output() + lane % 4 * 2;
    UNROLL for (int i = 0; i < 8 * S::kOutputPlanes; ++i) {
      store(to + i % 2 * 8 * S::kOutputs + i / 2 * 8, Vector<float, 2>{d[2 * i], d[2 * i + 1]});
    }
  }

  const TensorMap* maps_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
};

}  // namespace netlap::row_gradient
