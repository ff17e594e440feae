// A third schedule for tiled_product.cuh, with tiles of 256 columns. These load a third less
// for each multiplication than ping-pong's, whose loads keep it from the tensor cores' full rate.
// Their accumulators fill the registers of two warpgroups, so each of those hands its 64 rows to a
// further warpgroup, which runs the epilogue while the next tile is multiplied.
#include "ops/cuda/kernels/hopper/tiled_product.cuh"

namespace netlap::tiled_product {

/// The epilogue takes a warpgroup's rows in two *parts* of 128 columns, which are its tiles.
template <class T, class S, SlidingWindow kWindow>
class Wide {
 public:
  Wide(const TensorMap* maps, const T* bias) : mainloop_(maps, bias) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  template <class Epilogue>
  void run(Epilogue epilogue) {
    shared_.ring.init(threadIdx.x);
    __syncwarp();
    cluster_sync();
    if (warpgroup_ < 2) {
      take_registers<kMmaRegisters>();
      multiply_tiles();
      leave();
    } else if (warpgroup_ < 4) {
      give_up_registers<kEpilogueRegisters>();
      epilogue();
      leave();
    } else {
      give_up_registers<kProducerRegisters>();
      if (thread() == 0) mainloop_.produce(shared_.ring, shared_.stages);
      leave();
    }
  }

  bool next() {
    if (turn_ >= 0 && ++part_ < kParts && column_part() < kColumnParts) return true;
    part_ = 0;
    if (!Scheduler::has_tile(++turn_)) return false;
    if (turn_ > 0) named_barrier_arrive<256>(kFreeBarriers + half());
    return true;
  }

  void multiply() const {
    if (part_ == 0) named_barrier_sync<256>(kStagedBarriers + half());
  }

  u32 index() const { return first_row() / 64 * kColumnParts + column_part(); }
  int first_row() const { return Scheduler::row(turn_) * kTileRows + 64 * half(); }
  const T* at(int row, int column) const { return part(part_).template at<T>(row, column); }
  static u32 thread() { return threadIdx.x % 128; }
  void sync() const { named_barrier_sync<128>(kEpilogueBarriers + half()); }

  void* release() const {
    sync();
    return &part(part_);
  }

 private:
  using Loop = Mainloop<T, S, kWindow>;
  using Scheduler = typename Loop::Scheduler;

  static constexpr int kPartColumns = 128;
  static constexpr int kParts = S::kTileColumns / kPartColumns;
  static constexpr int kColumnParts = (S::kColumns + kPartColumns - 1) / kPartColumns;
  using Parts = float[kParts][kPartColumns / 2];

  // A thread's. Each of the five warpgroups starts with 96.
  static constexpr int kMmaRegisters = 160;
  static constexpr int kEpilogueRegisters = 64;
  static constexpr int kProducerRegisters = 32;

  // Named barriers, one of each kind for each half of the rows.
  static constexpr int kStagedBarriers = 1;
  static constexpr int kFreeBarriers = 3;
  static constexpr int kEpilogueBarriers = 5;

  struct Shared {
    typename Loop::Stage stages[S::kStages];
    SwizzledTile<64, kPartColumns> parts[2][kParts];
    ProducerRing<S::kStages, 8, S::kCluster> ring;
  };

  int half() const { return warpgroup_ % 2; }
  auto& part(int number) const { return shared_.parts[half()][number]; }
  int column_part() const { return Scheduler::column(turn_) * kParts + part_; }

  /// No block ends while another may still arrive at its mbarriers.
  static void leave() {
    __syncwarp();
    cluster_sync();
  }

  /// ptxas 13.0 takes only an instruction that fits the registers with which a thread starts, so
  /// each part has its own.
  void multiply_k_tile(Parts& sums, const typename Loop::Stage& stage) const {
    wgmma_fence();
    UNROLL for (int step = 0; step < KTile<S, kWindow>::kDepth / 16; ++step) {
      UNROLL for (int number = 0; number < kParts; ++number) {
        wgmma<T, S::kRowMajorB>(sums[number], k_tile_descriptor(stage.a[half()], step),
                                k_tile_descriptor<S::kRowMajorB>(stage.b[2 * number], step));
      }
    }
    wgmma_commit();
  }

  void multiply_tiles() const {
    typename Loop::State state;
    for (int turn = 0; Scheduler::has_tile(turn); ++turn) {
      typename Loop::Accumulators d[1];
      mainloop_.init(d, turn);
      auto& sums = reinterpret_cast<Parts&>(d);
      fence_accumulators(d);
      NO_UNROLL for (int k_tile = 0; k_tile < Loop::kKTiles; ++k_tile, ++state) {
        shared_.ring.consumer_wait(state);
        multiply_k_tile(sums, shared_.stages[state.index()]);
        wgmma_wait<1>();
        if (k_tile > 0) shared_.ring.consumer_release(state - 1);
      }
      if (turn > 0) named_barrier_sync<256>(kFreeBarriers + half());
      wgmma_wait<0>();
      fence_accumulators(d);
      shared_.ring.consumer_release(state - 1);
      UNROLL for (int number = 0; number < kParts; ++number) {
        part(number).store(Fragments<kPartColumns>::round_to<T>(sums[number]), thread() / 32 * 16);
      }
      named_barrier_arrive<256>(kStagedBarriers + half());
    }
  }

  Loop mainloop_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warpgroup_ = uniform_warp_index() / 4;
  int turn_ = -1;
  int part_ = 0;
};

}  // namespace netlap::tiled_product
