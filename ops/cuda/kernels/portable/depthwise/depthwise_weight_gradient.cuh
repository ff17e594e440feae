// The weight gradient of a depthwise or small-group convolution.
//
// A thread keeps a sum in registers for each tap of its channels, over all the block's tiles. The
// block then adds up its threads' sums in a fixed order, and stores them for a second kernel to add
// up the blocks'. A filter with too many taps for the registers is cut into slices, which go to
// different blocks.
#include "ops/cuda/kernels/portable/depthwise/depthwise_tiles.cuh"

namespace netlap::depthwise {

/// The outputs of an axis, described as SharedTile expects inputs.
template <class A>
struct OutputsOf {
  enum : int {
    kInputs = A::kOutputs,
    kPhases = A::kPhases,
    kStep = A::kTile,
    kExtent = A::kTile * A::kThreads,
    kPitch = A::kOutputPitch,
    kSkew = A::kOutputSkew
  };
};

/// A tile of dy.
template <class P>
using OutputTile = SharedTile<typename P::T, P::kThreads, P::kOutputChannels, P::kBlockOutputs,
                              P::kOutputChunk, OutputsOf<typename P::N>, OutputsOf<typename P::D>,
                              OutputsOf<typename P::H>, OutputsOf<typename P::W>>;

/// The sums for each tap and each input of a group, by fused multiply-adds.
template <class P>
class FmaGradients {
  using T = typename P::T;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  static constexpr int kVector = P::kVector;

 public:
  /// The parts of each sum that a block holds.
  static constexpr int kParts = P::kTeam;

  void add_tile(const T* inputs, const T* outputs) {
    static_assert(D::kTile == 1);
    inputs += P::input_offset();
    outputs += OutputTile<P>::start_of(P::member()) + P::lane() * kVector;
    float gradients[H::kTile][W::kTile][kVector];
    UNROLL for (int h = 0; h < H::kTile; ++h) OutputTile<P>::read_row(outputs, 0, h, gradients[h]);
    UNROLL for (int r = 0; r < D::kReach * H::kReach; ++r) {
      float row[W::kReach][P::kThreadInputs];
      P::Input::read_row(inputs, r / H::kReach, r % H::kReach, row);
      UNROLL for (int source = 0; source < H::kTile; ++source) {
        const int d = D::tap_between(r / H::kReach, 0);
        const int h = H::tap_between(r % H::kReach, source);
        if (d >= 0 && h >= 0) add_row(row, gradients[source], (d * H::kTaps + h) * W::kTaps);
      }
    }
  }

  /// Stores the parts of `count` sums from number `first` on.
  void store_parts(float (*to)[kParts * P::kBlockOutputs], int first, int count) const {
    UNROLL for (int j = 0; j < count; ++j) store(to[j] + threadIdx.x * kVector, sums_[first + j]);
  }

 private:
  void add_row(const float (&row)[W::kReach][P::kThreadInputs],
               const float (&gradients)[W::kTile][kVector], int first_tap) {
    UNROLL for (int w = 0; w < W::kTile; ++w) {
      UNROLL for (int tap = 0; tap < W::kTaps; ++tap) {
        const int input = W::input_of(w, tap);
        if (input < 0) continue;
        UNROLL for (int i = 0; i < P::kGroupInputs; ++i) {
          UNROLL for (int v = 0; v < kVector; ++v) {
            sums_[(first_tap + tap) * P::kGroupInputs + i][v] +=
                row[input][P::input_channel(v, i)] * gradients[w][v];
          }
        }
      }
    }
  }

  Vector<float, kVector> sums_[P::kTaps * P::kGroupInputs] = {};
};

/// `P` is the Tiling of the forward convolution, and `Gradients` is FmaGradients or MmaGradients.
template <class P, class Gradients>
class WeightGradient {
  using T = typename P::T;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;

  template <class A>
  static constexpr int kSlicesOf = ceil_div(A::kAllTaps, A::kTaps);
  static constexpr int kSlices = kSlicesOf<D> * kSlicesOf<H> * kSlicesOf<W>;

 public:
  /// `partials` gets [split][tap][input of the group][output channel].
  void run(const T* x, const T* dy, float* partials) {
    const int channel_block = blockIdx.x % P::kChannelBlocks;
    const Point slice = P::template coordinates<1, kSlicesOf<D>, kSlicesOf<H>, kSlicesOf<W>>(
        blockIdx.x / P::kChannelBlocks % kSlices);
    const Point first_tap{0, slice.d * D::kTaps, slice.h * H::kTaps, slice.w * W::kTaps};
    const int split = blockIdx.x / (P::kChannelBlocks * kSlices);

    const auto fetch = [&](T* buffer, Point tile) {
      Point origin = P::first_input(tile);
      origin.d += first_tap.d * D::kDilation * D::kPhases;
      origin.h += first_tap.h * H::kDilation * H::kPhases;
      origin.w += first_tap.w * W::kDilation * W::kPhases;
      P::Input::fetch(buffer, x, origin, channel_block * P::kBlockInputs);
      OutputTile<P>::fetch(buffer + P::kInputElements, dy, P::first_output(tile, {}),
                           channel_block * P::kBlockOutputs);
    };
    DoubleBuffer<P> buffers(split, fetch);
    while (buffers.next(fetch)) {
      gradients_.add_tile(buffers.buffer(), buffers.buffer() + P::kInputElements);
    }
    constexpr int kAllSums = D::kAllTaps * H::kAllTaps * W::kAllTaps * P::kGroupInputs;
    store_sums(partials + i64(split) * kAllSums * P::kOutputChannels, first_tap,
               channel_block * P::kBlockOutputs);
  }

 private:
  /// Adds up the parts of the sums, as many at a time as fit in shared memory.
  void store_sums(float* partials, Point first_tap, int first_channel) const {
    using Parts = float[Gradients::kParts * P::kBlockOutputs];
    constexpr int kSums = P::kTaps * P::kGroupInputs;
    constexpr int kRound = smaller(kSums, P::kSharedBytes / sizeof(Parts));
    auto* shared = reinterpret_cast<Parts*>(dynamic_shared());
    UNROLL for (int done = 0; done < kSums; done += kRound) {
      const int count = smaller(kRound, kSums - done);
      __syncthreads();
      gradients_.store_parts(shared, done, count);
      __syncthreads();
      NO_UNROLL for (u32 e = threadIdx.x; e < count * P::kBlockOutputs; e += P::kThreads) {
        const u32 sum = e / P::kBlockOutputs;
        const int channel = e % P::kBlockOutputs;
        float total = 0;
        _Pragma("unroll 16") for (int part = 0; part < Gradients::kParts; ++part) {
          total += shared[sum][part * P::kBlockOutputs + channel];
        }
        const int row = row_of(done + sum, first_tap);
        if (row >= 0 && first_channel + channel < P::kOutputChannels) {
          partials[row * P::kOutputChannels + first_channel + channel] = total;
        }
      }
    }
  }

  /// The number of a slice's sum within the whole filter, or -1 where the slice overhangs it.
  static int row_of(u32 sum, Point first_tap) {
    const Point tap =
        P::template coordinates<1, D::kTaps, H::kTaps, W::kTaps>(sum / P::kGroupInputs);
    const Point at{0, first_tap.d + tap.d, first_tap.h + tap.h, first_tap.w + tap.w};
    if (at.d >= D::kAllTaps || at.h >= H::kAllTaps || at.w >= W::kAllTaps) return -1;
    return ((at.d * H::kAllTaps + at.h) * W::kAllTaps + at.w) * P::kGroupInputs +
           sum % P::kGroupInputs;
  }

  Gradients gradients_;
};

}  // namespace netlap::depthwise
