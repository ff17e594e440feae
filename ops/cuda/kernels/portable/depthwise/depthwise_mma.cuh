// The depthwise kernels' arithmetic on the tensor cores, for 16-bit types and groups of 1, 2, 4 or
// 8 channels.
//
// A warp takes 8 channels of 16 members of the tiling's team, which `ldmatrix` reads straight from
// the channels-last tile. The weights of a tap are an 8 x 8 block-diagonal matrix, and one
// mma.m16n8k16 applies two taps. A depthwise filter so uses an eighth of the tensor cores, which
// still outruns FP32 multiply-adds and needs no conversions. Since zeros are multiplied, an
// infinite input turns the outputs of its 7 neighbouring channels into NaN.
#include "ops/cuda/kernels/portable/depthwise/depthwise_conv.cuh"
#include "ops/cuda/kernels/portable/depthwise/depthwise_weight_gradient.cuh"
#include "ops/cuda/kernels/portable/shared_memory.cuh"
#include "ops/cuda/kernels/portable/warp_mma.cuh"

namespace netlap::depthwise {

/// What a warp works on, and which elements of a fragment this thread holds.
template <class P>
struct Warp {
  static constexpr u32 kChunks = P::kBlockOutputs / 8;

  static int first_channel() { return threadIdx.x / 32 % kChunks * 8; }
  static int first_member() { return threadIdx.x / 32 / kChunks * 16; }
  static int lane() { return threadIdx.x % 32; }
  static int row() { return lane() / 4; }
  static int column() { return lane() % 4 * 2; }  ///< and the next

  static bool share_group(u32 a, u32 b) { return a / P::kGroupInputs == b / P::kGroupInputs; }
};

/// Reads rows of a SharedTile into fragments, two adjacent positions at a time. If `kInterleaved`,
/// the registers alternate between the two; else each position has two in a row. The first register
/// of a position holds the warp's first 8 members, and the second the others.
template <class P, class Tile, bool kTransposed, bool kInterleaved = false>
class FragmentReader {
 public:
  explicit FragmentReader(const typename P::T* tile) {
    const int lane = Warp<P>::lane();
    const int member =
        Warp<P>::first_member() + (kInterleaved ? lane / 16 * 8 + lane % 8 : lane % 16);
    first_ = shared_address(tile + Tile::start_of(P::member(member)) + Warp<P>::first_channel());
    is_second_ = kInterleaved ? lane / 8 % 2 : lane / 16;
  }

  template <int kLength>
  void read_row(int d, int h, u32 (&row)[ceil_div(kLength, 2)][4]) const {
    UNROLL for (int w = 0; w < kLength; w += 2) {
      const int even = 2 * Tile::offset_of({0, d, h, w});
      const int odd = 2 * Tile::offset_of({0, d, h, smaller(w + 1, kLength - 1)});
      const u32 address = first_ + is_second_ * (odd - even) + even;
      kTransposed ? ldmatrix_transposed(row[w / 2], address) : ldmatrix(row[w / 2], address);
    }
  }

 private:
  u32 first_;
  int is_second_;
};

/// As FmaSums. The sums return to the tile's buffer, rounded, from where each thread reads those of
/// its member of the team.
template <class P>
class MmaSums {
  using T = typename P::T;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  using Row = u32[ceil_div(W::kReach, 2)][4];

 public:
  void prepare(const T* bias, int first_channel) {
    bias_ = load_bias<P, 2>(bias, first_channel + Warp<P>::first_channel() + Warp<P>::column());
    __syncthreads();
    UNROLL for (int tap = 0; tap < P::kTaps; ++tap) {
      const auto weight = [&](u32 input) {
        const int output = Warp<P>::row();
        const float* all = SharedWeights<P>::at(tap, input % P::kGroupInputs);
        const float value = all[Warp<P>::first_channel() + output];
        return Warp<P>::share_group(input, output) ? value : 0.0F;
      };
      weights_[tap] = pack_pair(T(), weight(Warp<P>::column()), weight(Warp<P>::column() + 1));
    }
  }

  void compute(T* buffer) {
    float sums[P::kResults][4];
    UNROLL for (int i = 0; i < 4 * P::kResults; ++i) sums[i / 4][i % 4] = bias_[i % 2];
    const FragmentReader<P, typename P::Input, false> reader(buffer);
    UNROLL for (int r = 0; r < D::kReach * H::kReach; ++r) {
      Row row;
      reader.template read_row<W::kReach>(r / H::kReach, r % H::kReach, row);
      UNROLL for (int target = 0; target < D::kTile * H::kTile; ++target) {
        const int d = D::tap_between(r / H::kReach, target / H::kTile);
        const int h = H::tap_between(r % H::kReach, target % H::kTile);
        if (d >= 0 && h >= 0) add_row(row, (d * H::kTaps + h) * W::kTaps, sums + target * W::kTile);
      }
    }
    __syncthreads();
    results_ = buffer;
    UNROLL for (int i = 0; i < 2 * P::kResults; ++i) {
      T* to = result_at(i / 2, Warp<P>::first_member() + i % 2 * 8 + Warp<P>::row());
      const float* pair = sums[i / 2] + i % 2 * 2;
      *reinterpret_cast<u32*>(to + Warp<P>::first_channel() + Warp<P>::column()) =
          pack_pair(T(), pair[0], pair[1]);
    }
    __syncthreads();
  }

  Vector<T, P::kVector> operator[](int u) const {
    return load<P::kVector>(result_at(u, threadIdx.x / P::kLanes) + P::lane() * P::kVector);
  }

 private:
  /// An odd number of 16-byte chunks puts the rows of a fragment in different banks.
  T* result_at(int u, int member) const {
    return results_ + (u * P::kTeam + member) * (P::kBlockOutputs | 8);
  }

  void add_row(const Row& row, int first_tap, float (*sums)[4]) const {
    UNROLL for (int input = 0; input < W::kReach; input += 2) {
      const u32(&a)[4] = row[input / 2];
      UNROLL for (int w = 0; w < W::kTile; ++w) {
        const int even = W::tap_between(input, w);
        const int odd = input + 1 < W::kReach ? W::tap_between(input + 1, w) : -1;
        if (even >= 0 && odd >= 0) {
          mma_sync(T(), sums[w], a, weights_[first_tap + even], weights_[first_tap + odd]);
        } else if (even >= 0) {
          mma_sync(T(), sums[w], a[0], a[1], weights_[first_tap + even]);
        } else if (odd >= 0) {
          mma_sync(T(), sums[w], a[2], a[3], weights_[first_tap + odd]);
        }
      }
    }
  }

  Vector<float, 2> bias_;
  u32 weights_[P::kTaps];
  T* results_;
};

/// As FmaGradients. A product sums over the warp's 16 members. Its rows are the input channels at
/// two taps and its columns the output channels, and only the pairs within a group are kept.
template <class P>
class MmaGradients {
  using T = typename P::T;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  using Inputs = u32[ceil_div(W::kReach, 2)][4];
  using Outputs = u32[ceil_div(W::kTile, 2)][4];
  static constexpr int kTapPairs = ceil_div(W::kTaps, 2);

 public:
  static constexpr int kParts = P::kTeam / 16;

  void add_tile(const T* inputs, const T* outputs) {
    const FragmentReader<P, typename P::Input, true, true> x(inputs);
    const FragmentReader<P, OutputTile<P>, true> dy(outputs);
    Outputs gradients[H::kTile];
    UNROLL for (int h = 0; h < H::kTile; ++h) dy.template read_row<W::kTile>(0, h, gradients[h]);
    UNROLL for (int r = 0; r < D::kReach * H::kReach; ++r) {
      Inputs row;
      x.template read_row<W::kReach>(r / H::kReach, r % H::kReach, row);
      UNROLL for (int source = 0; source < H::kTile; ++source) {
        const int d = D::tap_between(r / H::kReach, 0);
        const int h = H::tap_between(r % H::kReach, source);
        if (d >= 0 && h >= 0) add_row(row, gradients[source], sums_[d * H::kTaps + h]);
      }
    }
  }

  void store_parts(float (*to)[kParts * P::kBlockOutputs], int first, int count) const {
    const int part = Warp<P>::first_member() / 16 * P::kBlockOutputs + Warp<P>::first_channel();
    const u32 input = Warp<P>::row();
    UNROLL for (int j = 0; j < 2; ++j) {
      const int output = Warp<P>::column() + j;
      if (!Warp<P>::share_group(input, output)) continue;
      UNROLL for (int tap = 0; tap < P::kTaps; ++tap) {
        const u32 sum = tap * P::kGroupInputs + input % P::kGroupInputs - first;
        const int w = tap % W::kTaps;
        if (sum < count) to[sum][part + output] = sums_[tap / W::kTaps][w / 2][w % 2 * 2 + j];
      }
    }
  }

 private:
  static void add_row(const Inputs& row, const Outputs& gradients, float (&sums)[kTapPairs][4]) {
    const auto fragment = [&](int input, int half) {
      return input < 0 ? 0 : row[input / 2][2 * half + input % 2];
    };
    UNROLL for (int w = 0; w < W::kTile; ++w) {
      const u32* b = gradients[w / 2] + w % 2 * 2;
      UNROLL for (int pair = 0; pair < kTapPairs; ++pair) {
        // After an odd last tap comes one whose sums are not stored.
        const int even = W::input_of(w, 2 * pair);
        const int odd = W::input_of(w, 2 * pair + 1);
        const u32 a[4] = {fragment(even, 0), fragment(odd, 0), fragment(even, 1), fragment(odd, 1)};
        if (even >= 0 || odd >= 0) mma_sync(T(), sums[pair], a, b[0], b[1]);
      }
    }
  }

  float sums_[D::kTaps * H::kTaps][kTapPairs][4] = {};
};

}  // namespace netlap::depthwise
