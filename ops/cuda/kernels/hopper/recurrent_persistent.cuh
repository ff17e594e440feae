// A whole 16-bit recurrent layer in one launch. A cluster of blocks serves one direction of
// up to 8 sequences. Each block owns 32 units, keeps their weights in registers, and hands its
// results straight to the others' shared memory. In the cells a warp is a sequence and a lane a
// unit; in the products each warp has its own tiles of the weights.
//
// What the blocks send each other is double-buffered. That is safe because a block cannot send
// round r + 2 until all others have sent round r + 1, which they do after reading round r.
#include "ops/cuda/kernels/pipeline/mbarrier.cuh"
#include "ops/cuda/kernels/portable/warp_mma.cuh"

namespace netlap::recurrent {

constexpr int kWarps = 8;
constexpr int kSequences = 8;

/// Within 1e-6 of the exact functions, on a much shorter chain of instructions.
struct FastMath {
  static float sigmoid(float a) { return __fdividef(1.0F, 1.0F + __expf(-a)); }
  static float tanh(float a) { return 2.0F * sigmoid(2.0F * a) - 1.0F; }
};

/// 32 numbers for each sequence: a product's operand b, and its result.
template <class T>
struct alignas(16) Factors {
  T at[kSequences][32];
};
struct alignas(16) Sums {
  float at[kSequences][36];  // padded, so that a warp's stores fall in different banks
};

/// Where this thread is in its cluster, and which sequences the cluster serves.
template <Layer L, int kBlocks>
struct Place {
  int lane = threadIdx.x % 32;
  int warp = threadIdx.x / 32;
  int block = blockIdx.x % kBlocks;
  int direction = blockIdx.x / kBlocks % L.directions;
  int first_sequence = blockIdx.x / kBlocks / L.directions * kSequences;
  int sequences = min(kSequences, L.batch - first_sequence);

  template <class T>
  Unit<T, L, FastMath> unit(const Operands& at) const {
    return {at, direction, warp < sequences ? first_sequence + warp : L.batch, block * 32 + lane};
  }
};

/// A 32 x 32 part of the weights, spread over a warp. Rows and columns are dealt out so that each
/// lane reads 16 adjacent bytes of Factors, and ends with the sums of 4 adjacent rows.
template <class T, Layer L>
class Tile {
 public:
  /// A gate's weights from the units of block `from` to those of block `to`, which are the rows
  /// unless `kTransposed`. Zeros stand in for units that do not exist.
  template <bool kTransposed>
  void load(const Operands& at, const auto& here, int gate, int to, int from) {
    UNROLL for (int i = 0; i < 16; ++i) {
      // A square of 4 x 4 exists as a whole or not at all, since L.hidden is a multiple of 4.
      const int rows = here.lane / 4 * 4;
      const int columns = here.lane % 4 * 8 + i / 4 % 2 * 4;
      const int target = to * 32 + (kTransposed ? columns : rows);
      const int source = from * 32 + (kTransposed ? rows : columns);
      const bool exists = gate < L.gates && target < L.hidden && source < L.hidden;
      const T* square = exists ? weight<T, L>(at, here.direction, gate, target, source)
                               : weight<T, L>(at, 0, 0, 0, 0);
      const int row = i / 8 * 2 + i % 2;
      const int column = i / 2 % 2 * 2;
      const T* pair = square + (kTransposed ? column * L.hidden + row : row * L.hidden + column);
      const unsigned bits = kTransposed ? pair->bits | unsigned(pair[L.hidden].bits) << 16
                                        : *reinterpret_cast<const unsigned*>(pair);
      words_[i / 4][i % 4] = bits & (exists ? ~0U : 0);
    }
  }

  /// Four independent sums, so that the products overlap.
  void multiply(int lane, const Factors<T>& factors, float (&sums)[4][4]) const {
    const uint4 b = reinterpret_cast<const uint4*>(&factors)[lane];
    UNROLL for (int i = 0; i < 4; ++i) {
      mma_sync(T(), sums[i], words_[i], i % 2 ? b.z : b.x, i % 2 ? b.w : b.y);
    }
  }

  /// Calls `put(sequence, first row, the bits of four rows)` for this lane's results.
  template <class Put>
  static void finish(int lane, const float (&sums)[4][4], Put put) {
    UNROLL for (int odd = 0; odd < 2; ++odd) {
      const auto row = [&](int i) {
        const int at = i % 2 * 2 + odd;
        return __float_as_uint(sums[i / 2 * 2][at] + sums[i / 2 * 2 + 1][at]);
      };
      put(lane % 4 * 2 + odd, lane / 4 * 4, uint4{row(0), row(1), row(2), row(3)});
    }
  }

 private:
  unsigned words_[4][4];
};

inline void init_barriers(Mbarrier (&barriers)[2]) {
  if (threadIdx.x < 2) barriers[threadIdx.x].init();
  __syncwarp();
  cluster_sync();
}

/// Sends a warp's 32 values to `row` in every block.
template <Layer L, int kBlocks, class T>
void broadcast(const Place<L, kBlocks>& here, float value, T* row, Mbarrier& barrier) {
  const unsigned bits = T(value).bits;
  const int piece = here.lane % 4 * 8;
  const auto pair = [&](int i) {
    return __shfl_sync(~0U, bits, piece + i) | __shfl_sync(~0U, bits, piece + i + 1) << 16;
  };
  const uint4 words{pair(0), pair(2), pair(4), pair(6)};
  UNROLL for (int first = 0; first < kBlocks; first += 8) {
    const int block = first + here.lane / 4;
    if (block < kBlocks) barrier.store_async(block, row + piece, words);
  }
}

/// Every block gets all of h. A warp multiplies one gate's weights by every kSplits-th part of it.
template <class T, Layer L, int kBlocks>
void forward_layer(const Operands& at) {
  constexpr int kSplits = kWarps / L.gates;
  constexpr int kTiles = (kBlocks + kSplits - 1) / kSplits;
  __shared__ Factors<T> states[2][kBlocks];
  __shared__ Sums products[kWarps];
  __shared__ Mbarrier barriers[2];
  const Place<L, kBlocks> here;
  const int split = here.warp % kSplits;
  const int gate = here.warp / kSplits;

  Tile<T, L> tiles[kTiles];
  UNROLL for (int i = 0; i < kTiles; ++i) {
    tiles[i].template load<false>(at, here, gate, here.block, i * kSplits + split);
  }
  const auto unit = here.template unit<T>(at);
  const bool has_cells = here.warp < here.sequences;
  auto state = unit.initial_state();
  auto next = unit.load_projections(0);
  init_barriers(barriers);
  if (has_cells) broadcast(here, state.h, states[0][here.block].at[here.warp], barriers[0]);

  for (int step = 0; step < L.steps; ++step) {
    const auto projections = next;
    next = unit.load_projections(step + 1);
    const int buffer = step & 1;
    if (threadIdx.x == 0)
      barriers[buffer].arrive_and_expect_tx(kBlocks * here.sequences * 32 * sizeof(T));
    barriers[buffer].wait(step / 2);
    float sums[4][4] = {};
    UNROLL for (int i = 0; i < kTiles; ++i) {
      const int part = i * kSplits + split;
      if (part < kBlocks) tiles[i].multiply(here.lane, states[buffer][part], sums);
    }
    Tile<T, L>::finish(here.lane, sums, [&](int sequence, int row, uint4 words) {
      reinterpret_cast<uint4&>(products[here.warp].at[sequence][row]) = words;
    });
    __syncthreads();
    if (!has_cells) continue;

    float p[cell::kMostGates] = {};
    UNROLL for (int i = 0; i < L.gates * kSplits; ++i) {
      p[i / kSplits] += products[i].at[here.warp][here.lane];
    }
    const auto results = unit.forward(step, projections, p, state);
    if (step + 1 < L.steps) {
      broadcast(here, state.h, states[1 - buffer][here.block].at[here.warp], barriers[1 - buffer]);
    }
    unit.store_results(step, results);
  }
  unit.store_state(state);
  __syncwarp();
  cluster_sync();
}

/// A block multiplies only its own units' dp, and sends each block its share of the result. A warp
/// computes the shares of every kWarps-th block.
template <class T, Layer L, int kBlocks>
void backward_layer(const Operands& at) {
  constexpr int kShares = (kBlocks + kWarps - 1) / kWarps;
  __shared__ Factors<T> dp[2][L.gates];
  __shared__ Sums shares[2][kBlocks];
  __shared__ Mbarrier barriers[2];
  const Place<L, kBlocks> here;

  Tile<T, L> tiles[kShares][L.gates];
  UNROLL for (int i = 0; i < kShares * L.gates; ++i) {
    const int block = i / L.gates * kWarps + here.warp;
    tiles[i / L.gates][i % L.gates].template load<true>(at, here, i % L.gates, here.block, block);
  }
  const auto unit = here.template unit<T>(at);
  auto gradient = unit.load_state(3);
  auto next = unit.load_saved(L.steps - 1);
  init_barriers(barriers);

  for (int round = 0; round < L.steps; ++round) {
    const int step = L.steps - 1 - round;
    const int buffer = round & 1;
    const auto results = unit.backward(step, next, gradient);
    next = unit.load_saved(step - 1);
    UNROLL for (int gate = 0; gate < L.gates; ++gate) {
      dp[buffer][gate].at[here.warp][here.lane] = T(results.dp[gate]);
    }
    __syncthreads();
    UNROLL for (int i = 0; i < kShares; ++i) {
      const int block = i * kWarps + here.warp;
      if (block >= kBlocks) break;
      float sums[4][4] = {};
      UNROLL for (int gate = 0; gate < L.gates; ++gate) {
        tiles[i][gate].multiply(here.lane, dp[buffer][gate], sums);
      }
      Tile<T, L>::finish(here.lane, sums, [&](int sequence, int row, uint4 words) {
        float* place = &shares[buffer][here.block].at[sequence][row];
        if (sequence < here.sequences) barriers[buffer].store_async(block, place, words);
      });
    }
    if (threadIdx.x == 0)
      barriers[buffer].arrive_and_expect_tx(kBlocks * here.sequences * 32 * sizeof(float));
    unit.store_results(step, results);
    barriers[buffer].wait(round / 2);
    UNROLL for (int block = 0; block < kBlocks; ++block) {
      gradient.h += shares[buffer][block].at[here.warp][here.lane];
    }
  }
  unit.store_state(gradient);
  __syncwarp();
  cluster_sync();
}

}  // namespace netlap::recurrent
