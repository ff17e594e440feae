// Two products in a row on Hopper, where the matrix between them is wide and memory is the limit:
//
//     middle = relu(a0 b0 + a1 b1 + biases + residual)        last = relu(middle b2 + bias)
//
// in which all but a0 b0 may be absent. Those are the 1x1 convolutions at the end of one bottleneck
// block, on its shortcut, and at the start of the next. `middle` goes from the first product's
// accumulators to the second in registers, 64 columns at a time, and is never read from memory.
//
// Blocks are persistent, and take tiles of 128 rows. The producer streams the weights for each 64
// columns of `middle` through a ring, and the blocks of a cluster multicast them to each other.
// Each of the eight consumer warps has 16 of the rows. It loads and stores them by TMA, through a
// ring of slots of its own, so the consumers share no barrier but those of the weights.
#include "ops/cuda/kernels/pipeline/epilogue.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/tile_scheduler.cuh"
#include "ops/cuda/kernels/pipeline/warp_specialization.cuh"

namespace netlap::product_pair {

/// The order of the tensor maps.
enum { kNone = -1, kA0, kA1, kB0, kB1, kB2, kResidual, kMiddle, kLast };

/// `S` has the constants that offer_product_pair.cpp writes. Its sizes count boxes of 64 columns.
template <class T, class S>
class Block {
 public:
  /// The biases are those of the three products, and may be null.
  Block(const TensorMap* maps, const T* bias0, const T* bias1, const T* bias2)
      : maps_(maps), biases_{bias0, bias1, bias2} {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  void run() {
    shared_.slot_rings[threadIdx.x % kConsumerWarps].init(threadIdx.x / kConsumerWarps);
    shared_.weight_ring.init(threadIdx.x);
    run_warp_specialized(warp_, [&] { produce_weights(); }, [&] { consume(); });
  }

 private:
  using Scheduler = TileScheduler<(S::kRows + 127) / 128, 1, S::kBlocks, S::kCluster, true>;
  using WeightState = PipelineState<S::kStages>;
  using SlotState = PipelineState<S::kSlots>;
  using Slot = SwizzledTile<16, 64>;
  using Box = Fragments<64>;

  static constexpr int kDepth = S::kDepth0 + S::kDepth1;
  /// The boxes that pass through a warp's slots for each tile: of a, then of middle, then of last.
  static constexpr int kBoxesPerTile = kDepth + S::kMiddleWidth + S::kLastWidth;
  /// TMA stores that may still be reading their slots. Loads run ahead in the other slots.
  static constexpr int kPendingStores = 2;
  /// Whether the ring holds all the weights, so that they are loaded once.
  static constexpr bool kWeightsStay = S::kStages == S::kMiddleWidth;

  struct Shared {
    char weights[S::kStages][kDepth + S::kLastWidth][kBoxBytes];
    Slot slots[kConsumerWarps][S::kSlots];
    ProducerRing<S::kStages, kConsumerWarps, S::kCluster> weight_ring;
    LoadRing<S::kSlots> slot_rings[kConsumerWarps];
  };

  void produce_weights() const {
    WeightState state;
    for (int turn = 0; Scheduler::has_tile(turn) && (turn == 0 || !kWeightsStay); ++turn) {
      NO_UNROLL for (int box = 0; box < S::kMiddleWidth; ++box, ++state) {
        auto& weights = shared_.weights[state.index()];
        Mbarrier& full = shared_.weight_ring.producer_acquire(state, sizeof weights);
        const auto load_box = [&](int place, int map, bool row_major, int k, int column) {
          if (place % S::kCluster != Scheduler::rank()) return;
          tma_load<S::kCluster>(weights[place], full, maps_[map], 64 * (row_major ? column : k),
                                64 * (row_major ? k : column));
        };
        UNROLL for (int k = 0; k < S::kDepth0; ++k) load_box(k, kB0, S::kRowMajorB0, k, box);
        UNROLL for (int k = 0; k < S::kDepth1; ++k) {
          load_box(S::kDepth0 + k, kB1, S::kRowMajorB1, k, box);
        }
        UNROLL for (int n = 0; n < S::kLastWidth; ++n) {
          load_box(kDepth + n, kB2, S::kRowMajorB2, box, n);
        }
      }
    }
  }

  void consume() const {
    if (lane_ == 0) {
      UNROLL for (u32 count = 0; count < S::kSlots - kPendingStores; ++count) load_slot({count});
    }
    __syncwarp();
    for (int turn = 0; Scheduler::has_tile(turn); ++turn) compute_tile(turn);
    if (lane_ == 0) tma_store_wait_all();
  }

  int first_row(int turn) const { return Scheduler::row(turn) * 128 + warp_ * 16; }
  Slot& slot(SlotState state) const { return shared_.slots[warp_][state.index()]; }

  /// By one lane. A slot that is only stored from is full at once.
  void load_slot(SlotState state) const {
    const int turn = state.count / kBoxesPerTile;
    if (!Scheduler::has_tile(turn)) return;
    const int box = state.count % kBoxesPerTile;
    const bool is_loaded = box < kDepth + (S::kHasResidual ? S::kMiddleWidth : 0);
    Mbarrier& full = shared_.slot_rings[warp_].producer_expect(state, is_loaded ? sizeof(Slot) : 0);
    if (!is_loaded) return;
    const int map = box < S::kDepth0 ? kA0 : (box < kDepth ? kA1 : kResidual);
    const int first = box < S::kDepth0 ? 0 : (box < kDepth ? S::kDepth0 : kDepth);
    tma_load(&slot(state), full, maps_[map], 64 * (box - first), first_row(turn));
  }

  Slot& wait_for_slot(SlotState state) const {
    shared_.slot_rings[warp_].consumer_wait(state);
    __syncwarp();
    return slot(state);
  }

  /// Stores the slot as box `box` of the matrix `map`, if there is one, and loads a later slot.
  void release_slot(SlotState state, int map = kNone, int box = 0) const {
    fence_async_proxy();
    __syncwarp();
    if (lane_ == 0) {
      if (map != kNone) {
        tma_store(&slot(state), maps_[map], 64 * box, first_row(state.count / kBoxesPerTile));
      }
      tma_store_commit();
      tma_store_wait_read<kPendingStores>();
      load_slot(state + (S::kSlots - kPendingStores));
    }
    __syncwarp();
  }

  void add_bias_of(int product, float (&d)[32], int box) const {
    if (biases_[product]) add_bias(d, biases_[product] + 64 * box);
  }

  template <bool kRowMajorB>
  static void multiply(float (&d)[32], const Box& a, const char* b) {
    UNROLL for (int step = 0; step < 4; ++step) {
      wgmma<T, kRowMajorB>(d, a.at[step], k_tile_descriptor<kRowMajorB>(b, step));
    }
  }

  void compute_tile(int turn) const {
    SlotState state{u32(turn * kBoxesPerTile)};
    Box a[kDepth];
    UNROLL for (int k = 0; k < kDepth; ++k, ++state) {
      a[k] = wait_for_slot(state).load();
      release_slot(state);
    }
    float last[S::kLastWidth > 0 ? S::kLastWidth : 1][32] = {};
    UNROLL for (int n = 0; n < S::kLastWidth; ++n) add_bias_of(2, last[n], n);
    NO_UNROLL for (int box = 0; box < S::kMiddleWidth; ++box, ++state) {
      const WeightState weight_state{u32(kWeightsStay ? box : turn * S::kMiddleWidth + box)};
      const auto& weights = shared_.weights[weight_state.index()];
      float d[32] = {};
      add_bias_of(0, d, box);
      add_bias_of(1, d, box);
      Slot& staged = wait_for_slot(state);
      if constexpr (S::kHasResidual) {
        const Box residual = staged.load();
        UNROLL for (int i = 0; i < 32; ++i) d[i] += residual.template element<T>(i);
      }
      shared_.weight_ring.consumer_wait(weight_state);
      __syncwarp();
      fence_accumulators(d);
      wgmma_fence();
      UNROLL for (int k = 0; k < S::kDepth0; ++k) multiply<S::kRowMajorB0>(d, a[k], weights[k]);
      UNROLL for (int k = S::kDepth0; k < kDepth; ++k) {
        multiply<S::kRowMajorB1>(d, a[k], weights[k]);
      }
      wgmma_commit();
      wgmma_wait<0>();
      fence_accumulators(d);
      const Box middle = Box::round_to<T>(d, S::kMiddleRelu);
      // Into the slot even if it goes no further. Were wgmma its only reader, ptxas 13.0 would give
      // it the registers of `a`, which the next round still needs.
      staged.store(middle);
      release_slot(state, S::kKeepsMiddle ? kMiddle : kNone, box);
      if constexpr (S::kLastWidth > 0) {
        fence_accumulators(last);
        wgmma_fence();
        UNROLL for (int n = 0; n < S::kLastWidth; ++n) {
          multiply<S::kRowMajorB2>(last[n], middle, weights[kDepth + n]);
        }
        wgmma_commit();
        wgmma_wait<0>();
        fence_accumulators(last);
      }
      if (!kWeightsStay) shared_.weight_ring.consumer_release(weight_state);
    }
    UNROLL for (int n = 0; n < S::kLastWidth; ++n, ++state) {
      const Box result = Box::round_to<T>(last[n], S::kLastRelu);
      wait_for_slot(state).store(result);
      release_slot(state, kLast, n);
    }
  }

  const TensorMap* maps_;
  const T* biases_[3];
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int lane_ = threadIdx.x % 32;
  int warp_ = uniform_warp_index();
};

}  // namespace netlap::product_pair
