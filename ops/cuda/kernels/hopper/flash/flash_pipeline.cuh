// What the FlashAttention kernels share. Blocks are persistent. For each piece of work, a block
// keeps some rows of one head resident in shared memory, 64 for each consumer warpgroup, while a
// producer streams that head's other operands past them in tiles. The rows are queries and the
// columns keys, except in the kernel for the keys' and values' gradients.
#include "ops/cuda/kernels/pipeline/epilogue.cuh"
#include "ops/cuda/kernels/pipeline/stage_ring.cuh"
#include "ops/cuda/kernels/pipeline/warp_specialization.cuh"
#include "ops/cuda/kernels/portable/fast_math.cuh"
#include "ops/cuda/kernels/portable/strided.cuh"

namespace netlap::flash {

constexpr float kLog2E = 1.44269504F;

inline float minus_infinity() { return from_bits<float>(0xff800000U); }

/// Which of a thread's two rows accumulator `i` is in, and its column less `first_column()`.
constexpr int row_of(int i) { return i / 2 % 2; }
constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
inline int first_column() { return threadIdx.x % 4 * 2; }

inline float sum_of_row(float x) {
  return across_adjacent<4>(x, [](float a, float b) { return a + b; });
}

/// What all three kernels get. A pointer that a kernel does not use is null.
template <class T>
struct Operands {
  /// The tensor maps of the resident operands, then of the two streamed ones, then of the bias.
  const TensorMap* maps;
  float scale;
  float kept_scale;
  Strided<const i32> keep;
  /// For each head, the queries' log-sum-exps in base 2, and then their sums of y times dy. Each
  /// list is padded with zeros to `kPaddedQueries`.
  float* row_terms;
};

struct Work {
  int batch, head, first_row, first_tile, end_tile;
};

/// `S` has the constants that offer_flash_attention.cpp writes.
template <class T, class S>
class Pipeline {
 public:
  static constexpr int kBlockRows = 64 * S::kConsumers;
  static constexpr int kKeyBoxes = (S::kDepth + 63) / 64;
  static constexpr int kValueBoxes = (S::kValueDepth + 63) / 64;
  static constexpr int kScores = S::kTile / 2;

  using Scores = float[kScores];
  using Weights = Fragments<S::kTile>;
  using ResidentBox = SwizzledTile<kBlockRows, 64>;
  using StreamedBox = SwizzledTile<S::kTile, 64>;
  using State = PipelineState<S::kStages>;

  explicit Pipeline(const Operands<T>& in) : in_(in) {
    static_assert(sizeof(Shared) <= S::kSharedBytes && kStreamedBytes <= S::kStageBytes);
  }

  /// Has the consumers call `consume(work)` for each piece of work, once its rows have arrived.
  template <class Consume>
  void run(Consume consume) {
    shared_.resident_ring.init(threadIdx.x);
    shared_.ring.init(threadIdx.x);
    run_warp_specialized<S::kConsumers>(
        warp_, [&] { for_each_work([&](const Work& work) { produce(work); }); },
        [&] {
          for_each_work([&](const Work& work) {
            shared_.resident_ring.consumer_wait(turn_);
            consume(work);
          });
        });
  }

  /// Waits for the next tile.
  State next_tile() {
    shared_.ring.consumer_wait(state_);
    ++state_;
    return state_ - 1;
  }
  void release(State tile) const { shared_.ring.consumer_release(tile); }
  void release_resident() const { shared_.resident_ring.consumer_release(turn_); }

  /// The boxes, of 64 columns each, of an operand. Operand 0 is q or k, with rows of `kDepth`
  /// elements. The others are v, y or dy, with rows of `kValueDepth`.
  ResidentBox* resident(int operand) const {
    return shared_.resident[turn_.index()] + first_box(operand);
  }
  StreamedBox* streamed(State tile, int operand) const {
    return reinterpret_cast<StreamedBox*>(shared_.stages[tile.index()]) + first_box(operand);
  }
  /// A tile's share of one of the two lists of `Operands::row_terms`.
  float* streamed_terms(State tile, int list) const {
    return reinterpret_cast<float*>(bias_boxes(tile) + kBiasBoxes) + list * S::kTile;
  }
  float* row_terms(const Work& work, int list) const {
    return in_.row_terms +
           ((i64(work.batch) * S::kHeads + work.head) * 2 + list) * S::kPaddedQueries;
  }

  /// Within the block.
  int first_row_of_warp() const { return 16 * warp_; }
  /// One of this thread's two rows of the head.
  int row(const Work& work, int which) const {
    return work.first_row + first_row_of_warp() + threadIdx.x % 32 / 4 + 8 * which;
  }

  /// Starts `d = resident streamed'` for that operand of each, as one batch.
  template <int kOperand>
  void start_scores(Scores& d, State tile) const {
    constexpr int kSteps = ((kOperand == 0 ? S::kDepth : S::kValueDepth) + 15) / 16;
    wgmma_fence();
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const char* rows = reinterpret_cast<const char*>(resident(kOperand) + step / 4);
      const u64 a = k_tile_descriptor(rows + warpgroup() * kBoxBytes, step % 4);
      const u64 b = k_tile_descriptor(streamed(tile, kOperand) + step / 4, step % 4);
      step == 0 ? wgmma_anew<T>(d, a, b) : wgmma<T, false>(d, a, b);
    }
    wgmma_commit();
  }

  /// Starts `d += weights boxes`, as one batch.
  template <int kBoxes>
  static void start_sums(float (&d)[kBoxes][32], const Weights& weights, const StreamedBox* boxes) {
    fence_accumulators(d);
    wgmma_fence();
    UNROLL for (int step = 0; step < S::kTile / 16; ++step) {
      UNROLL for (int box = 0; box < kBoxes; ++box) {
        wgmma<T, true>(d[box], weights.at[step], k_tile_descriptor<true>(boxes + box, step));
      }
    }
    wgmma_commit();
  }

  /// Adds the bias, divided by the scale, and gives -inf to the keys that a query does not see.
  void mask(Scores& s, const Work& work, int number, State tile) const {
    if constexpr (S::kBiased) S::kSharesBias ? add_shared_bias(s, tile) : add_bias(s, tile);
    const int start = number * S::kTile;
    const int first_row = work.first_row + 64 * warpgroup();
    if constexpr (S::kRowsAreKeys) {
      // A query past the end needs no mask, since its q and dy are zeros.
      if (!S::kCausal || start >= first_row + 63) return;
      UNROLL for (int i = 0; i < kScores; ++i) {
        if (column_of(i) < row(work, row_of(i)) - start - first_column()) s[i] = minus_infinity();
      }
    } else {
      if (S::kCausal && start + S::kTile - 1 > first_row) {
        UNROLL for (int i = 0; i < kScores; ++i) {
          if (column_of(i) > row(work, row_of(i)) - start - first_column()) s[i] = minus_infinity();
        }
      }
      constexpr int kLastKeys = S::kKeys - (kTiles - 1) * S::kTile;
      if (kLastKeys == S::kTile || number != kTiles - 1) return;
      UNROLL for (int i = 0; i < kScores; ++i) {
        if (first_column() >= kLastKeys - column_of(i)) s[i] = minus_infinity();
      }
    }
  }

  /// Whether dropout keeps the weight in the place of each accumulator.
  class Kept {
   public:
    Kept(const Pipeline& pipeline, const Work& work, int number) {
      const auto load = [&](int query, int key) {
        const Strided<const i32>& keep = pipeline.in_.keep;
        return u32(
            keep.data[keep.offset(work.batch, work.head, scalar::min<int>(query, S::kQueries - 1),
                                  scalar::min<int>(key, S::kKeys - 1) / 32)]);
      };
      const int start = number * S::kTile;
      if constexpr (S::kDropout && S::kRowsAreKeys) {
        const int key = pipeline.row(work, 0);
        UNROLL for (int i = 0; i < kScores; ++i) {
          if (row_of(i) == 1) continue;
          const u32 both = load(start + first_column() + column_of(i), key) >> key % 32;
          words_[i / 16] |= (both & 0x101) << bit_of(i) % 16;
        }
      } else if constexpr (S::kDropout) {
        UNROLL for (int word = 0; word < kWords; ++word) {
          words_[word] =
              load(pipeline.row(work, word % 2), start + word / 2 * 32) >> first_column();
        }
      }
    }

    bool operator[](int i) const {
      return !S::kDropout ||
             (words_[S::kRowsAreKeys ? i / 16 : i / 16 * 2 + row_of(i)] >> bit_of(i) & 1) != 0;
    }

   private:
    static constexpr int kWords = (S::kTile + 31) / 32 * 2;
    static constexpr int bit_of(int i) {
      return S::kRowsAreKeys ? i / 4 % 4 * 2 + i % 2 + 8 * row_of(i) : column_of(i) % 32;
    }

    u32 words_[kWords] = {};
  };

  /// Stores this warp's rows of a result, each times its factor.
  template <int kSize, int kBoxes>
  void store_rows(float (&d)[kBoxes][32], const float (&factors)[2], const Strided<T>& to,
                  const Work& work) const {
    auto& staging = shared_.staging[warp_];
    const int lane = threadIdx.x % 32;
    UNROLL for (int box = 0; box < kBoxes; ++box) {
      UNROLL for (int i = 0; i < 32; ++i) d[box][i] *= factors[row_of(i)];
      staging.store(Fragments<64>::template round_to<T>(d[box]));
      __syncwarp();
      UNROLL for (int i = 0; i < 4; ++i) {
        const int own_row = 4 * i + lane / 8;
        const int row = work.first_row + first_row_of_warp() + own_row;
        const int column = 64 * box + lane % 8 * 8;
        const uint4 words = *staging.template at<uint4>(own_row, lane % 8 * 8);
        if (row < kRows && column < kSize) {
          store_global(to.data + to.offset(work.batch, work.head, row, column), words);
        }
      }
      __syncwarp();
    }
  }

 private:
  static constexpr int kRows = S::kRowsAreKeys ? int(S::kKeys) : int(S::kQueries);
  static constexpr int kColumns = S::kRowsAreKeys ? int(S::kQueries) : int(S::kKeys);
  static constexpr int kRowTiles = (kRows + kBlockRows - 1) / kBlockRows;
  static constexpr int kTiles = (kColumns + S::kTile - 1) / S::kTile;
  static constexpr int kResidentBoxes = kKeyBoxes + (S::kResidentOperands - 1) * kValueBoxes;

  /// With keys for rows the bias is read transposed.
  using BiasBox = SwizzledTile<S::kBiasBoxRows, 64>;
  static constexpr int kBiasBoxes =
      !S::kBiased ? 0 : (S::kRowsAreKeys ? int(S::kConsumers) : (S::kTile + 63) / 64);
  static constexpr int kTermBytes = S::kRowsAreKeys ? 4 * S::kTile : 0;
  static constexpr int kStreamedBytes = (kKeyBoxes + kValueBoxes) * sizeof(StreamedBox) +
                                        kBiasBoxes * sizeof(BiasBox) + 2 * kTermBytes;

  struct Shared {
    ResidentBox resident[S::kResidentStages][kResidentBoxes];
    char stages[S::kStages][S::kStageBytes];
    SwizzledTile<16, 64> staging[4 * S::kConsumers];
    ProducerRing<S::kResidentStages, 4 * S::kConsumers, 1> resident_ring;
    ProducerRing<S::kStages, 4 * S::kConsumers, 1> ring;
  };

  static constexpr int first_box(int operand) {
    return operand == 0 ? 0 : kKeyBoxes + (operand - 1) * kValueBoxes;
  }

  int warpgroup() const { return warp_ / 4; }
  BiasBox* bias_boxes(State tile) const { return reinterpret_cast<BiasBox*>(streamed(tile, 2)); }

  /// The rows of a head go together, so that they find its columns in the L2 cache. Under a causal
  /// mask the rows that see the most go first instead, which evens out the blocks' shares.
  /// `kBackwards` starts from the last head, which the projection has left in the cache.
  template <class Visit>
  void for_each_work(Visit visit) {
    constexpr u32 kAllHeads = S::kBatch * S::kHeads;
    NO_UNROLL for (u32 item = blockIdx.x; item < kAllHeads * kRowTiles;
                   item += S::kBlocks, ++turn_) {
      u32 head = S::kCausal ? item % kAllHeads : item / kRowTiles;
      if (S::kBackwards && !S::kCausal) head = kAllHeads - 1 - head;
      const int order = S::kCausal ? item / kAllHeads : item % kRowTiles;
      const int first = (S::kRowsAreKeys ? order : kRowTiles - 1 - order) * kBlockRows;
      Work work{int(head / S::kHeads), int(head % S::kHeads), first, 0, kTiles};
      if (S::kCausal && S::kRowsAreKeys) work.first_tile = first / S::kTile;
      if (S::kCausal && !S::kRowsAreKeys) {
        work.end_tile = scalar::min<int>(kTiles, (first + kBlockRows - 1) / S::kTile + 1);
      }
      visit(work);
    }
  }

  void produce(const Work& work) {
    const auto load = [&](auto* boxes, Mbarrier& full, int map, bool is_first, int row) {
      const int head = work.head / (map < S::kResidentOperands ? 1 : int(S::kGroup));
      UNROLL for (int box = 0; box < (is_first ? kKeyBoxes : kValueBoxes); ++box) {
        tma_load(boxes + box, full, in_.maps[map], 64 * box, row, head, work.batch);
      }
    };
    Mbarrier& rows = shared_.resident_ring.producer_acquire(turn_, sizeof shared_.resident[0]);
    UNROLL for (int i = 0; i < S::kResidentOperands; ++i) {
      load(resident(i), rows, i, i == 0, work.first_row);
    }
    NO_UNROLL for (int number = work.first_tile; number < work.end_tile; ++number, ++state_) {
      const int start = number * S::kTile;
      Mbarrier& full = shared_.ring.producer_acquire(state_, kStreamedBytes);
      UNROLL for (int i = 0; i < 2; ++i) {
        load(streamed(state_, i), full, S::kResidentOperands + i, i == 0, start);
        if constexpr (S::kRowsAreKeys) {
          bulk_load(streamed_terms(state_, i), full, row_terms(work, i) + start, kTermBytes);
        }
      }
      UNROLL for (int box = 0; box < kBiasBoxes; ++box) {
        tma_load(bias_boxes(state_) + box, full, in_.maps[S::kResidentOperands + 2],
                 (S::kRowsAreKeys ? work.first_row : start) + 64 * box,
                 S::kSharesBias ? 0 : (S::kRowsAreKeys ? start : work.first_row),
                 work.head % S::kBiasHeads, work.batch % S::kBiasBatch);
      }
    }
  }

  /// The same for all queries, in the first row of each box.
  void add_shared_bias(Scores& s, State tile) const {
    const float factor = 1 / in_.scale;
    const auto keys_from = [&](int key) {
      return bias_boxes(tile)[key / 64].template at<T>(0, key % 64);
    };
    UNROLL for (int i = 0; i < kScores; ++i) {
      const T bias = S::kRowsAreKeys
                         ? keys_from(first_row_of_warp() + 8 * row_of(i))[threadIdx.x % 32 / 4]
                         : load<2>(keys_from(i / 4 * 8) + first_column())[i % 2];
      s[i] += factor * bias;
    }
  }

  void add_bias(Scores& s, State tile) const {
    const float factor = 1 / in_.scale;
    UNROLL for (int step = 0; step < S::kTile / 16; ++step) {
      Fragments<16> bias;
      if constexpr (S::kRowsAreKeys) {
        bias = bias_boxes(tile)[warpgroup()].load_transposed(16 * step, first_row_of_warp() % 64);
      } else {
        bias = bias_boxes(tile)[step / 4].load(first_row_of_warp(), step % 4 * 16);
      }
      UNROLL for (int i = 0; i < 8; ++i) s[8 * step + i] += factor * bias.template element<T>(i);
    }
  }

  const Operands<T>& in_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared());
  int warp_ = uniform_warp_index();
  PipelineState<S::kResidentStages> turn_;
  State state_;
};

}  // namespace netlap::flash
