// A product or convolution that is too small to fill the card with large tiles, as at batch 1. It
// lasts a few microseconds, so latency counts:
//
// - A tile has 64 x 64 results, and the blocks of a cluster each sum over a part of its depth.
// - Each block then sends its sums to the others' shared memory, and finishes a share of the rows.
//   That needs no workspace and no second kernel, and the order of the sums is fixed.
// - A block loads its weights while the kernel before it is still running.
#include "ops/cuda/kernels/pipeline/implicit_gemm.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/wgmma.cuh"
#include "ops/cuda/kernels/portable/fast_math.cuh"

namespace netlap {

/// The `tiles` of a generated kernel, for blocks of one warpgroup; see FusedProblem. `S` has the
/// constants that offer_split_product.cpp writes.
template <class T, class Result, class S, SlidingWindow kWindow>
class SplitProduct : public WholeBlock {
 public:
  /// The maps are those of a and b, and `bias` may be null. It waits for the earlier kernels.
  SplitProduct(const TensorMap* maps, const T* bias) : maps_(maps) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
    if (threadIdx.x == 0) {
      prefetch_map(maps[0]);
      shared_.sums_arrived.init();
      shared_.sums_arrived.arrive_and_expect_tx(64 * 64 * sizeof(float));
    }
    shared_.ring.start([&](State state) {
      if (!has(state)) return;
      shared_.ring.producer_expect(state, sizeof(Stage));
      if constexpr (S::kWeightsAreConstant) load_b(state);
    });
    for (State later{S::kStages + threadIdx.x}; has(later); later = later + 128) {
      const auto [inner, outer] = tile_of(later).box_of_b(first_column());
      tma_prefetch(maps[1], inner, outer);
    }
    __syncwarp();
    cluster_sync();

    await_and_release();
    if (threadIdx.x % 32 == 0) {
      for (State state{threadIdx.x / 32}; state.count < S::kStages && has(state);
           state = state + 4) {
        if constexpr (!S::kWeightsAreConstant) load_b(state);
        load_a(state);
      }
    }
    __syncwarp();
    const int column = first_column() + 8 * team();
    if (bias && column < S::kColumns) bias_ = load<8>(bias + column);
  }

  bool next() { return ++calls_ == 1; }

  void multiply() const {
    float d[32] = {};
    fence_accumulators(d);
    NO_UNROLL for (State state; has(state); ++state) {
      shared_.ring.consumer_wait(state);
      __syncwarp();
      const Stage& stage = shared_.stages[state.index()];
      wgmma_fence();
      UNROLL for (int step = 0; step < Tile::kDepth / 16; ++step) {
        wgmma<T, S::kRowMajorB>(d, k_tile_descriptor(stage.a, step),
                                k_tile_descriptor<S::kRowMajorB>(stage.b, step));
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (state.count > 0) refill(state - 1);
    }
    wgmma_wait<0>();
    fence_accumulators(d);
    exchange_sums(d);
  }

  bool is_inside(int u) const { return own_row(u) < kOwnRows && position(u) < S::kRows; }
  int position(int u) const { return row_tile() * 64 + rank() * kOwnRows + own_row(u); }

  Vector<Result, 8> values(int u) const {
    float sums[8];
    UNROLL for (int j = 0; j < 8; ++j) sums[j] = bias_[j];
    UNROLL for (int from = 0; from < S::kSplits; ++from) {
      UNROLL for (int pair = 0; pair < 4; ++pair) {
        const Vector<float, 2> part = load<2>(place(from, own_row(u) % kOwnRows, team(), pair));
        UNROLL for (int j = 0; j < 2; ++j) sums[2 * pair + j] += part[j];
      }
    }
    Vector<Result, 8> y;
    UNROLL for (int j = 0; j < 8; ++j) y[j] = Result(sums[j]);
    return y;
  }

  static u32 index() {
    return (row_tile() * S::kSplits + rank()) * S::kColumnTiles + column_tile();
  }

  void* release() const {
    sync();
    return shared_.stages;
  }

 private:
  using Tile = KTile<S, kWindow>;
  using State = PipelineState<S::kStages>;

  static constexpr int kOwnRows = 64 / S::kSplits;

  struct Stage {
    char a[kBoxBytes];
    char b[kBoxBytes];
  };

  struct Shared {
    Stage stages[S::kStages];
    float sums[S::kSplits][kOwnRows][S::kRowPitch];
    RefillRing<S::kStages, 4> ring;
    Mbarrier sums_arrived;
  };

  static int rank() { return blockIdx.x % S::kSplits; }
  static int column_tile() { return blockIdx.x / S::kSplits % S::kColumnTiles; }
  static int row_tile() { return blockIdx.x / S::kSplits / S::kColumnTiles; }
  static int first_column() { return 64 * column_tile(); }
  static int team() { return threadIdx.x % 8; }
  static int own_row(int u) { return 16 * u + threadIdx.x / 8; }

  static u32 first_k_tile(int of_rank) { return of_rank * Tile::kCount / S::kSplits; }
  static bool has(State state) {
    return state.count < first_k_tile(rank() + 1) - first_k_tile(rank());
  }
  static Tile tile_of(State state) { return Tile(first_k_tile(rank()) + state.count); }

  void load_a(State state) const {
    tile_of(state).load_a(shared_.stages[state.index()].a, shared_.ring.barrier_of(state), maps_[0],
                          64 * row_tile());
  }

  void load_b(State state) const {
    const auto [inner, outer] = tile_of(state).box_of_b(first_column());
    tma_load(shared_.stages[state.index()].b, shared_.ring.barrier_of(state), maps_[1], inner,
             outer);
  }

  void refill(State done) const {
    if (!has(done + S::kStages)) return;
    shared_.ring.consumer_release(done, [&](State state) {
      shared_.ring.producer_expect(state, sizeof(Stage));
      load_b(state);
      load_a(state);
    });
  }

  /// Of one of the four pairs in a group of 8 columns. A thread's accumulators are then adjacent,
  /// and neither its stores nor the loads have bank conflicts.
  float* place(int from, int row, int group, int pair) const {
    return shared_.sums[from][row] + 16 * pair + (group + 2 * pair) % 8 * 2;
  }

  void exchange_sums(const float (&d)[32]) const {
    UNROLL for (int half = 0; half < 2; ++half) {
      const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
      UNROLL for (int group = 0; group < 8; group += 2) {
        const float* at = d + 4 * group + 2 * half;
        const float four[] = {at[0], at[1], at[4], at[5]};
        uint4 words;
        memcpy(&words, four, sizeof words);
        float* to = place(rank(), row % kOwnRows, group, threadIdx.x % 4);
        if constexpr (S::kSplits > 1) {
          shared_.sums_arrived.store_async(row / kOwnRows, to, words);
        } else {
          *reinterpret_cast<uint4*>(to) = words;
        }
      }
    }
    S::kSplits > 1 ? shared_.sums_arrived.wait(0) : sync();
  }

  const TensorMap* maps_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  Vector<T, 8> bias_{};
  int calls_ = 0;
};

}  // namespace netlap
