// Two products in a row on Hopper, where the matrix between them is wide and memory sets the pace:
//
//     middle = relu(a0 b0 + a1 b1 + biases + residual)        last = relu(middle b2 + bias)
//
// in which all but a0 b0 may be absent. Those are the 1x1 convolutions at the end of one bottleneck
// block, on its shortcut, and at the start of the next. `middle` goes from the first product's
// accumulators to the second in registers, 64 columns at a time, and is never read from memory.
//
// A block stays for many tiles of 128 rows. One thread streams the weights for each 64 columns
// through a ring of stages, and the blocks of a cluster each fetch a share for all. Each of eight
// warps has 16 of the rows, and moves them through slots of its own, so the warps never meet.
namespace netlap::product_pair {

using cluster::Mailbox;
using cluster::shared_address;

/// The order of the maps.
enum { kNone = -1, kA0, kA1, kB0, kB1, kB2, kResidual, kMiddle, kLast };

#define NETLAP_PAIR_OF(T)                                                                          \
  inline u32 pair_of(T, float low, float high, bool relu) {                                        \
    u32 pair;                                                                                      \
    if (relu)                                                                                      \
      asm volatile("cvt.rn.relu." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));     \
    if (!relu) asm volatile("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    return pair;                                                                                   \
  }
NETLAP_PAIR_OF(f16)
NETLAP_PAIR_OF(bf16)

/// A warp's 16 x 64 elements, as the left operands of four products.
using Fragments = u32[4][4];

/// `S` has the constants that offer_product_pair.cpp writes. Its sizes count boxes of 64 columns.
template <class T, class S>
class Block {
 public:
  /// The biases are those of the three products, and may be null.
  Block(const Map* maps, const T* bias0, const T* bias1, const T* bias2)
      : maps_(maps),
        biases_{bias0, bias1, bias2},
        shared_(*reinterpret_cast<Shared*>(dynamic_shared())) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  void run() {
    if (threadIdx.x < 8 * S::kSlots) shared_.ready[threadIdx.x % 8][threadIdx.x / 8].open();
    if (threadIdx.x < S::kStages) {
      shared_.filled[threadIdx.x].open();
      shared_.emptied[threadIdx.x].open(8 * S::kCluster);
    }
    __syncwarp();
    cluster::synchronize();
    if (warp_ >= 8) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (threadIdx.x == 256) fetch_weights();
      __syncwarp();
      cluster::synchronize();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      if (lane_ == 0) UNROLL for (int j = 0; j < S::kSlots - kLag; ++j) request(j);
      __syncwarp();
      for (int turn = 0; has_tile(turn); ++turn) make_tile(turn);
      if (lane_ == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
      __syncwarp();
      cluster::synchronize();
    }
  }

 private:
  static constexpr int kDepth = S::kDepth0 + S::kDepth1;
  /// The boxes that pass through a warp's slots for each tile: of a, then of middle, then of last.
  static constexpr int kItems = kDepth + S::kMiddleWidth + S::kLastWidth;
  /// A slot is used again once this many later ones have been finished, so its store has drained.
  static constexpr int kLag = 2;
  static constexpr int kSlotBytes = 16 * 128;
  static constexpr int kBands = (S::kRows + 128 * S::kCluster - 1) / (128 * S::kCluster);
  static constexpr bool kWeightsStay = S::kStages == S::kMiddleWidth;

  struct Shared {
    char stages[S::kStages][kDepth + S::kLastWidth][kBoxBytes];
    char slots[8][S::kSlots][kSlotBytes];
    Mailbox filled[S::kStages];
    Mailbox emptied[S::kStages];
    Mailbox ready[8][S::kSlots];
  };

  /// The blocks of a cluster have the same number, and so the same count of tiles.
  int number_of(int turn) const {
    return blockIdx.x / S::kCluster + turn * (S::kBlocks / S::kCluster);
  }
  bool has_tile(int turn) const { return number_of(turn) < kBands; }
  /// From the end, which the kernel before left in the cache.
  int row_of(int turn) const {
    return ((kBands - 1 - number_of(turn)) * S::kCluster + rank_) * 128 + warp_ * 16;
  }

  void fetch_weights() const {
    for (int turn = 0, step = 0; has_tile(turn) && (turn == 0 || !kWeightsStay); ++turn) {
      NO_UNROLL for (int box = 0; box < S::kMiddleWidth; ++box, ++step) {
        const int stage = step % S::kStages;
        if (step >= S::kStages) shared_.emptied[stage].wait(step / S::kStages - 1);
        shared_.filled[stage].expect((kDepth + S::kLastWidth) * kBoxBytes);
        const auto fetch = [&](int place, int map, bool row_major, int depth, int column) {
          if (place % S::kCluster != rank_) return;
          fetch_box<S::kCluster>(shared_.stages[stage][place], shared_.filled[stage], maps_[map],
                                 64 * (row_major ? column : depth),
                                 64 * (row_major ? depth : column));
        };
        UNROLL for (int j = 0; j < S::kDepth0; ++j) fetch(j, kB0, S::kRowMajorB0, j, box);
        UNROLL for (int j = 0; j < S::kDepth1; ++j) {
          fetch(S::kDepth0 + j, kB1, S::kRowMajorB1, j, box);
        }
        UNROLL for (int j = 0; j < S::kLastWidth; ++j) {
          fetch(kDepth + j, kB2, S::kRowMajorB2, box, j);
        }
      }
    }
  }

  /// By one lane. An item with nothing to fetch is ready at once.
  void request(int item) const {
    const int turn = item / kItems;
    if (!has_tile(turn)) return;
    const int box = item % kItems;
    const bool is_fetched = box < kDepth + (S::kHasResidual ? S::kMiddleWidth : 0);
    Mailbox& mailbox = shared_.ready[warp_][item % S::kSlots];
    mailbox.expect(is_fetched ? kSlotBytes : 0);
    if (!is_fetched) return;
    const int map = box < S::kDepth0 ? kA0 : (box < kDepth ? kA1 : kResidual);
    const int first = box < S::kDepth0 ? 0 : (box < kDepth ? S::kDepth0 : kDepth);
    fetch_box<1>(slot_of(item), mailbox, maps_[map], 64 * (box - first), row_of(turn));
  }

  char* slot_of(int item) const { return shared_.slots[warp_][item % S::kSlots]; }
  void await(int item) const {
    shared_.ready[warp_][item % S::kSlots].wait(item / S::kSlots);
    __syncwarp();
  }

  /// This lane's row of the matrices that make up fragment `step`.
  u32 address_of(int item, int step) const {
    return shared_address(slot_of(item)) + lane_ % 16 * 128 +
           ((2 * step + lane_ / 16) ^ lane_ % 8) * 16;
  }

  void read(int item, Fragments& f) const {
    UNROLL for (int j = 0; j < 4; ++j) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(f[j][0]), "=r"(f[j][1]), "=r"(f[j][2]), "=r"(f[j][3])
                   : "r"(address_of(item, j))
                   : "memory");
    }
  }

  /// Stores `f`, if any, as box `box` of the matrix `map`, if any, and passes the slots on.
  void finish(int item, const Fragments* f = nullptr, int map = kNone, int box = 0) const {
    UNROLL for (int j = 0; j < (f ? 4 : 0); ++j) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       address_of(item, j)),
                   "r"((*f)[j][0]), "r"((*f)[j][1]), "r"((*f)[j][2]), "r"((*f)[j][3])
                   : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane_ == 0) {
      if (map != kNone) store_box(slot_of(item), maps_[map], 64 * box, row_of(item / kItems));
      asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read %0;" ::"n"(kLag)
                   : "memory");
      request(item + S::kSlots - kLag);
    }
    __syncwarp();
  }

  void add_bias(float (&sums)[32], const T* bias, int box) const {
    UNROLL for (int j = 0; j < (bias ? 8 : 0); ++j) {
      const Vector<T, 2> pair = load<2>(bias + box * 64 + j * 8 + lane_ % 4 * 2);
      UNROLL for (int i = 0; i < 4; ++i) sums[4 * j + i] += pair[i % 2];
    }
  }

  template <bool kRelu>
  static void narrow(const float (&sums)[32], Fragments& f) {
    UNROLL for (int j = 0; j < 16; ++j) {
      f[j / 4][j % 4] = pair_of(T(), sums[2 * j], sums[2 * j + 1], kRelu);
    }
  }

  template <bool kRowMajor>
  static void add_product(float (&sums)[32], const Fragments& a, const char* weights) {
    UNROLL for (int j = 0; j < 4; ++j) {
      multiply_held<kRowMajor>(
          T(), sums, a[j],
          matrix_descriptor(shared_address(weights) + j * (kRowMajor ? 2048 : 32)));
    }
  }

  void make_tile(int turn) const {
    int item = turn * kItems;
    Fragments a[kDepth];
    UNROLL for (int box = 0; box < kDepth; ++box, ++item) {
      await(item);
      read(item, a[box]);
      finish(item);
    }
    float last[S::kLastWidth > 0 ? S::kLastWidth : 1][32] = {};
    UNROLL for (int j = 0; j < S::kLastWidth; ++j) add_bias(last[j], biases_[2], j);
    NO_UNROLL for (int box = 0; box < S::kMiddleWidth; ++box, ++item) {
      const int step = kWeightsStay ? box : turn * S::kMiddleWidth + box;
      const auto& weights = shared_.stages[step % S::kStages];
      Fragments middle;
      float sums[32] = {};
      add_bias(sums, biases_[0], box);
      add_bias(sums, biases_[1], box);
      await(item);
      if constexpr (S::kHasResidual) {
        read(item, middle);
        UNROLL for (int j = 0; j < 32; ++j) {
          sums[j] += from_bits<T>(middle[j / 8][j / 2 % 4] >> j % 2 * 16);
        }
      }
      shared_.filled[step % S::kStages].wait(step / S::kStages);
      __syncwarp();
      pin(sums);
      begin_products();
      UNROLL for (int j = 0; j < S::kDepth0; ++j) {
        add_product<S::kRowMajorB0>(sums, a[j], weights[j]);
      }
      UNROLL for (int j = 0; j < S::kDepth1; ++j) {
        add_product<S::kRowMajorB1>(sums, a[S::kDepth0 + j], weights[S::kDepth0 + j]);
      }
      end_products();
      pin(sums);
      narrow<S::kMiddleRelu>(sums, middle);
      // Into the slot even if it goes no further. Were wgmma its only reader, ptxas 13.0 would give
      // it the registers of `a`, which the next round still needs.
      finish(item, &middle, S::kKeepsMiddle ? kMiddle : kNone, box);
      if constexpr (S::kLastWidth > 0) {
        UNROLL for (int j = 0; j < S::kLastWidth; ++j) pin(last[j]);
        begin_products();
        UNROLL for (int j = 0; j < S::kLastWidth; ++j) {
          add_product<S::kRowMajorB2>(last[j], middle, weights[kDepth + j]);
        }
        end_products();
        UNROLL for (int j = 0; j < S::kLastWidth; ++j) pin(last[j]);
      }
      if (!kWeightsStay && lane_ < S::kCluster) shared_.emptied[step % S::kStages].knock(lane_);
    }
    UNROLL for (int box = 0; box < S::kLastWidth; ++box, ++item) {
      Fragments result;
      narrow<S::kLastRelu>(last[box], result);
      await(item);
      finish(item, &result, kLast, box);
    }
  }

  const Map* maps_;
  const T* biases_[3];
  Shared& shared_;
  int lane_ = threadIdx.x % 32;
  int warp_ = __shfl_sync(~0U, threadIdx.x / 32, 0);  // so that the compiler knows it to be uniform
  int rank_ = blockIdx.x % S::kCluster;
};

}  // namespace netlap::product_pair
