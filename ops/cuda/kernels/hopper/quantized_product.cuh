// c = a b for 8-bit operands on Hopper, with a generated epilogue that reads the 32-bit sums
// straight from the accumulators. The product may be a convolution, as an implicit GEMM.
//
// wgmma gives a thread two adjacent columns out of every eight. TMA therefore loads the rows of b
// interleaved, such that the thread's columns are `kWidth` adjacent ones of c, which fill a store.
// The four threads of a row then cover a *group* of columns, and the epilogue runs once for each
// group.
//
// Blocks are persistent. A producer warp feeds consumer warpgroups that take whole tiles in turn,
// so that one has the tensor cores while the others run their epilogues. At 8 bits the L2 cache
// cannot supply both operands as fast as they are multiplied. So b stays in shared memory if it
// fits, and otherwise the blocks of a cluster multicast it to each other.
//
// TMA moves pairs of bytes here, so its coordinates along the depth are halved.
#include "ops/cuda/kernels/pipeline/implicit_gemm.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/tile_scheduler.cuh"
#include "ops/cuda/kernels/pipeline/warp_specialization.cuh"
#include "ops/cuda/kernels/pipeline/wgmma.cuh"
#include "ops/cuda/kernels/portable/fast_math.cuh"

namespace netlap {

/// `S` has the constants that offer_quantized_product.cpp writes.
template <class A, class B, class Sum, class S, SlidingWindow kWindow>
class QuantizedProduct {
 public:
  /// The maps are those of a and b.
  explicit QuantizedProduct(const TensorMap* maps) : maps_(maps) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  /// `epilogue` is the generated code, and takes a `Group` as its `tiles`.
  template <class Epilogue>
  void run(Epilogue epilogue) {
    shared_.ring.init(threadIdx.x);
    shared_.resident.init(threadIdx.x);
    const auto consume = [&] {
      for (int turn = warp_ / 4; Scheduler::has_tile(turn); turn += S::kConsumers) {
        Accumulators d;
        epilogue(Group<0, Epilogue>{*this, epilogue, d, turn});
      }
    };
    run_warp_specialized<S::kConsumers>(warp_, [&] { produce(); }, consume);
  }

 private:
  static constexpr int kAtoms = S::kTileRows / 64;
  static constexpr int kGroupColumns = 4 * S::kWidth;
  static constexpr int kGroups = S::kTileColumns / kGroupColumns;
  static constexpr int kKTilesOfTap = (S::kDepth + S::kTileDepth - 1) / S::kTileDepth;
  static constexpr int kKTiles = kWindow.taps() * kKTilesOfTap;
  /// One named barrier for each consumer, at which it waits for its turn.
  static constexpr int kOrderBarriers = 1;

  using Scheduler = TileScheduler<(S::kRows + S::kTileRows - 1) / S::kTileRows, S::kColumnTiles,
                                  S::kBlocks, S::kCluster>;
  using State = PipelineState<S::kStages>;
  using Accumulators = Sum[kAtoms][S::kTileColumns / 2];
  using TileOfA = char[kAtoms][64 * S::kTileDepth];
  using TileOfB = char[kGroups][kGroupColumns * S::kTileDepth];

  struct Shared {
    TileOfA a[S::kStages];
    TileOfB b[S::kKeepsB ? kKTiles : S::kStages];
    ProducerRing<S::kStages, 4, S::kCluster> ring;
    LoadRing<1> resident;
  };

  /// One group of a tile, as the generated code sees it: see `tiles_in_registers` and
  /// `block_per_tile` in ops/cuda/codegen/fused_geometry.h. Each group's `multiply` runs the next
  /// group's epilogue, and the last one's the main loop. So all their loads from memory are in
  /// flight during the main loop.
  template <int kGroup, class Epilogue>
  struct Group {
    const QuantizedProduct& product;
    Epilogue& epilogue;
    Accumulators& d;
    int turn;
    bool is_done = false;

    bool next() { return is_done = !is_done; }
    static u32 thread() { return threadIdx.x % 128; }
    u32 index() const { return Scheduler::column(turn) * kGroups + kGroup; }

    void multiply() const {
      if constexpr (kGroup + 1 < kGroups) {
        epilogue(Group<kGroup + 1, Epilogue>{product, epilogue, d, turn});
      } else {
        product.multiply(d, turn);
      }
    }

    int position(int u) const {
      return Scheduler::row(turn) * S::kTileRows + u / 2 * 64 + thread() / 32 * 16 + u % 2 * 8 +
             thread() % 32 / 4;
    }

    bool is_inside(int u) const {
      return (S::kRows % (S::kTileRows * S::kCluster) == 0 || position(u) < S::kRows) &&
             (S::kColumns % S::kTileColumns == 0 || index() * kGroupColumns < S::kColumns);
    }

    Vector<Sum, S::kWidth> values(int u) const {
      Vector<Sum, S::kWidth> sums;
      UNROLL for (int j = 0; j < S::kWidth; ++j) {
        sums[j] = d[u / 2][(kGroup * S::kWidth + j) / 2 * 4 + u % 2 * 2 + j % 2];
      }
      return sums;
    }
  };

  static int tap_of(int k_tile) { return kWindow.taps() == 1 ? 0 : k_tile / kKTilesOfTap; }
  static int channel_of(int k_tile) { return k_tile % kKTilesOfTap * S::kTileDepth; }

  void load_a(TileOfA& to, Mbarrier& full, int turn, int k_tile) const {
    const int row = Scheduler::row(turn) * S::kTileRows;
    if constexpr (kWindow.rank == 0) {
      tma_load(to, full, maps_[0], channel_of(k_tile) / 2, row);
    } else {
      load_im2col<kWindow>(to, full, maps_[0], channel_of(k_tile) / 2, row < S::kRows ? row : 0,
                           tap_of(k_tile));
    }
  }

  /// A box may run on into the next tap, where it meets zeros of a.
  void load_b(TileOfB& to, Mbarrier& full, int turn, int k_tile) const {
    const int k = tap_of(k_tile) * S::kDepth + channel_of(k_tile);
    UNROLL for (int group = 0; group < kGroups; ++group) {
      if (group % S::kCluster != Scheduler::rank()) continue;
      tma_load<S::kCluster>(to[group], full, maps_[1], k / 2, 0,
                            4 * (Scheduler::column(turn) * kGroups + group), 0);
    }
  }

  void produce() const {
    if constexpr (S::kKeepsB) {
      Mbarrier& full = shared_.resident.producer_expect({}, sizeof shared_.b);
      NO_UNROLL for (int k_tile = 0; k_tile < kKTiles; ++k_tile) {
        load_b(shared_.b[k_tile], full, 0, k_tile);
      }
    }
    constexpr int kStageBytes = sizeof(TileOfA) + (S::kKeepsB ? 0 : sizeof(TileOfB));
    State state;
    for (int turn = 0; Scheduler::has_tile(turn); ++turn) {
      NO_UNROLL for (int k_tile = 0; k_tile < kKTiles; ++k_tile, ++state) {
        Mbarrier& full = shared_.ring.producer_acquire(state, kStageBytes);
        load_a(shared_.a[state.index()], full, turn, k_tile);
        if constexpr (!S::kKeepsB) load_b(shared_.b[state.index()], full, turn, k_tile);
      }
    }
  }

  /// Of the `step`-th 32 bytes of the depth of a K tile.
  static u64 descriptor(const void* tile, int step) {
    return matrix_descriptor(shared_address(tile), 16, 8 * S::kTileDepth,
                             S::kTileDepth == 128 ? Swizzle::k128Bytes : Swizzle::k64Bytes) +
           2 * step;
  }

  void multiply(Accumulators& d, int turn) const {
    const int consumer = warp_ / 4;
    if constexpr (S::kKeepsB) shared_.resident.consumer_wait({});
    // The order also keeps a warpgroup from mistaking an earlier phase of a stage for its own.
    if (turn > 0) named_barrier_sync<256>(kOrderBarriers + consumer);
    State state{u32(turn * kKTiles)};
    fence_accumulators(d);
    NO_UNROLL for (int k_tile = 0; k_tile < kKTiles; ++k_tile, ++state) {
      shared_.ring.consumer_wait(state);
      const TileOfB& b = shared_.b[S::kKeepsB ? k_tile : state.index()];
      wgmma_fence();
      UNROLL for (int step = 0; step < S::kTileDepth / 32; ++step) {
        UNROLL for (int atom = 0; atom < kAtoms; ++atom) {
          ByteMmaAtom<A, B, S::kTileColumns>::multiply(
              d[atom], descriptor(shared_.a[state.index()][atom], step), descriptor(b, step),
              k_tile > 0 || step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (k_tile > 0) shared_.ring.consumer_release(state - 1);
    }
    if (Scheduler::has_tile(turn + 1)) {
      named_barrier_arrive<256>(kOrderBarriers + (consumer + 1) % S::kConsumers);
    }
    wgmma_wait<0>();
    fence_accumulators(d);
    shared_.ring.consumer_release(state - 1);
  }

  const TensorMap* maps_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warp_ = uniform_warp_index();
};

}  // namespace netlap
