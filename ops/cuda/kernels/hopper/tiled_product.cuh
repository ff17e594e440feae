// c = a b + bias on Hopper, with a generated epilogue: each tile of 128 rows is rounded to 16 bits
// and staged in shared memory, from where the code of a fused kernel reads it in place of c. The
// product may be a convolution, or its data gradient, as an implicit GEMM.
//
// Blocks are persistent, and the ring of K tiles runs on from one tile into the next, so loads are
// in flight during the epilogue. There are two schedules here, and one in wide_product.cuh:
//
// - Ping-pong, for products that the tensor cores limit. A block has a producer warp, and two
//   consumer warpgroups that take whole tiles in turn: one runs its epilogue while the other has
//   the tensor cores. The blocks of a cluster work on the same columns, and multicast b to each
//   other.
// - Cooperative, for products that memory limits. Two warpgroups share each tile, and refill the
//   ring themselves. That leaves room for two blocks on a multiprocessor, and so for twice as many
//   threads in the epilogue. It may also have a generated prologue; see tile_prologue.h.
#include "ops/cuda/kernels/pipeline/epilogue.cuh"
#include "ops/cuda/kernels/pipeline/implicit_gemm.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/tile_scheduler.cuh"
#include "ops/cuda/kernels/pipeline/warp_specialization.cuh"
#include "ops/cuda/kernels/portable/fast_math.cuh"

namespace netlap::tiled_product {

constexpr int kTileRows = 128;

/// What the schedules share. `S` has the constants that offer_tiled_product.cpp writes.
template <class T, class S, SlidingWindow kWindow>
class Mainloop {
 public:
  using Scheduler = TileScheduler<(S::kRows + kTileRows - 1) / kTileRows, S::kColumnTiles,
                                  S::kBlocks, S::kCluster, S::kBackwards>;
  using State = PipelineState<S::kStages>;
  using Tile = SwizzledTile<kTileRows, S::kTileColumns>;
  using Accumulators = float[S::kTileColumns / 2];

  static constexpr int kKTiles = KTile<S, kWindow>::kCount;

  struct Stage {
    char a[kTileRows / 64][kBoxBytes];
    char b[S::kTileColumns / 64][kBoxBytes];
  };

  /// The maps are those of a and b. `bias` may be null.
  Mainloop(const TensorMap* maps, const T* bias) : maps_(maps), bias_(bias) {}

  /// By one thread. Each block of a cluster loads a share of b for all.
  void load(Stage& stage, Mbarrier& full, int turn, int k_tile) const {
    const KTile<S, kWindow> tile(k_tile);
    tile.load_a(stage.a, full, maps_[0], Scheduler::row(turn) * kTileRows);
    UNROLL for (int box = 0; box < S::kTileColumns / 64; ++box) {
      if (box % S::kCluster != Scheduler::rank()) continue;
      const auto [inner, outer] =
          tile.box_of_b(Scheduler::column(turn) * S::kTileColumns + 64 * box);
      tma_load<S::kCluster>(stage.b[box], full, maps_[1], inner, outer);
    }
  }

  /// By one thread of a producer warp, for all of the block's tiles.
  template <class Ring>
  void produce(Ring& ring, Stage* stages) const {
    State state;
    for (int turn = 0; Scheduler::has_tile(turn); ++turn) {
      NO_UNROLL for (int k_tile = 0; k_tile < kKTiles; ++k_tile, ++state) {
        load(stages[state.index()], ring.producer_acquire(state, sizeof(Stage)), turn, k_tile);
      }
    }
  }

  /// Starts `kAtoms` times 64 rows from the bias.
  template <int kAtoms>
  void init(Accumulators (&d)[kAtoms], int turn) const {
    const int first = Scheduler::column(turn) * S::kTileColumns;
    Accumulators bias = {};
    if constexpr (S::kHasBias) {
      add_bias(bias, bias_ + first,
               S::kColumns % S::kTileColumns == 0 ? S::kTileColumns : S::kColumns - first);
    }
    UNROLL for (int i = 0; i < S::kTileColumns / 2; ++i) {
      UNROLL for (int atom = 0; atom < kAtoms; ++atom) d[atom][i] = bias[i];
    }
  }

  /// Starts the products of one K tile, for the rows from `64 * first_atom`, as one batch.
  template <int kAtoms>
  static void multiply(Accumulators (&d)[kAtoms], const Stage& stage, int first_atom) {
    wgmma_fence();
    UNROLL for (int step = 0; step < KTile<S, kWindow>::kDepth / 16; ++step) {
      UNROLL for (int atom = 0; atom < kAtoms; ++atom) {
        wgmma<T, S::kRowMajorB>(d[atom], k_tile_descriptor(stage.a[first_atom + atom], step),
                                k_tile_descriptor<S::kRowMajorB>(stage.b, step));
      }
    }
    wgmma_commit();
  }

  /// Hands the accumulators to the epilogue, once all of `threads` are done with the last tile.
  template <int kAtoms, class Threads>
  static void stage_result(const Accumulators (&d)[kAtoms], Tile& tile, const Threads& threads) {
    threads.sync();
    UNROLL for (int atom = 0; atom < kAtoms; ++atom) {
      tile.store(Fragments<S::kTileColumns>::template round_to<T>(d[atom]),
                 64 * atom + threads.thread() / 32 * 16);
    }
    threads.sync();
  }

 private:
  const TensorMap* maps_;
  const T* bias_;
};

/// `run` calls the generated epilogue, which drives the other public functions: see `tiled_operand`
/// and `block_per_tile` in ops/cuda/codegen/fused_geometry.h.
template <class T, class S, SlidingWindow kWindow>
class PingPong {
 public:
  PingPong(const TensorMap* maps, const T* bias) : mainloop_(maps, bias) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  template <class Epilogue>
  void run(Epilogue epilogue) {
    shared_.ring.init(threadIdx.x);
    run_warp_specialized(warp_, [&] { mainloop_.produce(shared_.ring, shared_.stages); }, epilogue);
  }

  bool next() { return Scheduler::has_tile(turn_ += 2); }

  void multiply() const {
    typename Loop::Accumulators d[2];
    mainloop_.init(d, turn_);
    // The order also keeps a warpgroup from mistaking an earlier phase of a stage for its own.
    if (turn_ > 0) named_barrier_sync<256>(kOrderBarriers + warpgroup());
    State state{u32(turn_ * Loop::kKTiles)};
    fence_accumulators(d);
    NO_UNROLL for (int k_tile = 0; k_tile < Loop::kKTiles; ++k_tile, ++state) {
      shared_.ring.consumer_wait(state);
      Loop::multiply(d, shared_.stages[state.index()], 0);
      wgmma_wait<1>();
      if (k_tile > 0) shared_.ring.consumer_release(state - 1);
    }
    if (Scheduler::has_tile(turn_ + 1)) named_barrier_arrive<256>(kOrderBarriers + 1 - warpgroup());
    wgmma_wait<0>();
    fence_accumulators(d);
    shared_.ring.consumer_release(state - 1);
    Loop::stage_result(d, tile(), *this);
  }

  u32 index() const { return Scheduler::row(turn_) * S::kColumnTiles + Scheduler::column(turn_); }
  int first_row() const { return Scheduler::row(turn_) * kTileRows; }
  const T* at(int row, int column) const { return tile().template at<T>(row, column); }
  static u32 thread() { return threadIdx.x % 128; }
  void sync() const { named_barrier_sync<128>(kEpilogueBarriers + warpgroup()); }

  void* release() const {
    sync();
    return &tile();
  }

 private:
  using Loop = Mainloop<T, S, kWindow>;
  using Scheduler = typename Loop::Scheduler;
  using State = typename Loop::State;

  // Named barriers, one of each kind for each consumer.
  static constexpr int kOrderBarriers = 1;
  static constexpr int kEpilogueBarriers = 3;

  struct Shared {
    typename Loop::Stage stages[S::kStages];
    typename Loop::Tile tiles[2];
    ProducerRing<S::kStages, 4, S::kCluster> ring;
  };

  int warpgroup() const { return warp_ / 4; }
  auto& tile() const { return shared_.tiles[warpgroup()]; }

  Loop mainloop_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warp_ = uniform_warp_index();
  int turn_ = warpgroup() - 2;
};

struct NoPrologue {};

/// The same without `block_per_tile`.
template <class T, class S, SlidingWindow kWindow, class Prologue = NoPrologue>
class Cooperative : public WholeBlock {
 public:
  Cooperative(const TensorMap* maps, const T* bias, Prologue prologue = {})
      : mainloop_(maps, bias), prologue_(prologue) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  template <class Epilogue>
  void run(Epilogue epilogue) {
    shared_.ring.start([&](State state) { load(state); });
    epilogue();
  }

  bool next() { return Scheduler::has_tile(++turn_); }

  void multiply() const {
    typename Loop::Accumulators d[1];
    mainloop_.init(d, turn_);
    State state{u32(turn_ * Loop::kKTiles)};
    NO_UNROLL for (int k_tile = 0; k_tile < Loop::kKTiles; ++k_tile, ++state) {
      await_operands(prologue_, state, k_tile);
      fence_accumulators(d);
      Loop::multiply(d, shared_.stages[state.index()], warpgroup_);
      // The ring is short, so a stage is released at once. Three other warpgroups fill the gap.
      wgmma_wait<0>();
      fence_accumulators(d);
      shared_.ring.consumer_release(state, [&](State later) { load(later); });
    }
    Loop::stage_result(d, shared_.tile, *this);
  }

  int first_row() const { return Scheduler::row(turn_) * kTileRows; }
  const T* at(int row, int column) const { return shared_.tile.template at<T>(row, column); }

  void* release() const {
    sync();
    return &shared_.tile;
  }

 private:
  using Loop = Mainloop<T, S, kWindow>;
  using Scheduler = typename Loop::Scheduler;
  using State = typename Loop::State;

  struct Shared {
    typename Loop::Stage stages[S::kStages];
    typename Loop::Tile tile;
    RefillRing<S::kStages, 8> ring;
  };

  /// A warpgroup's rows of a K tile, as the `tiles` of the generated prologue.
  struct Box {
    const Cooperative& owner;
    State state;
    u32 k_tile;
    int visits = 0;

    bool next() { return visits++ == 0; }
    void multiply() const { owner.shared_.ring.consumer_wait(state); }
    u32 index() const { return k_tile; }
    int first_row() const { return owner.first_row() + 64 * owner.warpgroup_; }
    static u32 thread() { return threadIdx.x % 128; }
    T* at(int row, int column) const {
      char* box = owner.shared_.stages[state.index()].a[owner.warpgroup_];
      return reinterpret_cast<SwizzledTile<64, 64>*>(box)->at<T>(row, column);
    }
  };

  void await_operands(NoPrologue, State state, int) const {
    shared_.ring.consumer_wait(state);
    __syncwarp();
  }

  template <class Generated>
  void await_operands(const Generated& prologue, State state, u32 k_tile) const {
    prologue(Box{*this, state, k_tile});
    fence_async_proxy();
    named_barrier_sync<128>(1 + warpgroup_);
  }

  void load(State state) const {
    const int turn = state.count / Loop::kKTiles;
    if (!Scheduler::has_tile(turn)) return;
    auto& stage = shared_.stages[state.index()];
    mainloop_.load(stage, shared_.ring.producer_expect(state, sizeof stage), turn,
                   state.count % Loop::kKTiles);
  }

  Loop mainloop_;
  Prologue prologue_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warpgroup_ = uniform_warp_index() / 4;
  int turn_ = -1;
};

}  // namespace netlap::tiled_product
