// A depthwise or small-group convolution, or its data gradient, a tile at a time, for a generated
// kernel that goes on to work on each thread's results.
#include "ops/cuda/kernels/portable/depthwise/depthwise_tiles.cuh"

namespace netlap::depthwise {

/// A block's weights in shared memory, in FP32, as [tap][input of the group][output].
template <class P>
class SharedWeights {
 public:
  static void load(const typename P::T* w, int channel_block) {
    constexpr int kCount = P::kBlockOutputs * P::kTaps * P::kGroupInputs;
    constexpr int kLast = P::kOutputChannels * P::kTaps * P::kGroupInputs - 1;
    constexpr int kBatch = smaller(ceil_div(kCount, P::kThreads), 16);
    NO_UNROLL for (int done = 0; done < kCount; done += kBatch * P::kThreads) {
      typename P::T batch[kBatch];
      UNROLL for (int j = 0; j < kBatch; ++j) {
        const int e = done + j * P::kThreads + threadIdx.x;
        batch[j] = w[smaller(channel_block * kCount + e, kLast)];
      }
      UNROLL for (int j = 0; j < kBatch; ++j) {
        const int e = done + j * P::kThreads + threadIdx.x;
        if (e < kCount) at(0, 0)[slot_of(e)] = batch[j];
      }
    }
  }

  static float* at(int tap, int input) {
    return reinterpret_cast<float*>(dynamic_shared() + DoubleBuffer<P>::kBytes) +
           (tap * P::kGroupInputs + input) * kPitch;
  }

 private:
  /// The padding spreads the transposing stores over the banks.
  static constexpr int kPitch = P::kBlockOutputs + smaller(P::kVector, 4);

  /// Where the block's weight number `e` belongs. A data gradient mirrors the taps, and swaps each
  /// group's inputs and outputs.
  static int slot_of(u32 e) {
    constexpr u32 kInner = P::kTransposed ? P::kGroupOutputs : P::kGroupInputs;
    const u32 inner = e % kInner;
    const u32 tap = e / kInner % P::kTaps;
    const u32 outer = e / (kInner * P::kTaps);
    if (!P::kTransposed) return (tap * P::kGroupInputs + inner) * kPitch + outer;
    return ((P::kTaps - 1 - tap) * P::kGroupInputs + outer % P::kGroupInputs) * kPitch +
           outer / P::kGroupInputs * P::kGroupOutputs + inner;
  }
};

/// `Count` biases from `channel` on, or zeros if there are none. Surplus threads take the last.
template <class P, int Count>
inline Vector<float, Count> load_bias(const typename P::T* bias, int channel) {
  Vector<float, Count> values{};
  UNROLL for (int v = 0; v < Count && bias; ++v) {
    values[v] = bias[smaller(channel, P::kOutputChannels - Count) + v];
  }
  return values;
}

/// A tile's sums by fused multiply-adds. A thread converts each row of its inputs once, and adds it
/// to all the rows of its outputs that it reaches.
template <class P>
class FmaSums {
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  using Row = float[W::kReach][P::kThreadInputs];

 public:
  /// Follows the loading of the SharedWeights. All threads must call.
  void prepare(const typename P::T* bias, int first_channel) {
    bias_ = load_bias<P, P::kVector>(bias, first_channel + P::lane() * P::kVector);
  }

  void compute(const typename P::T* buffer) {
    UNROLL for (int u = 0; u < P::kResults; ++u) sums_[u] = bias_;
    constexpr int kRows = D::kReach * H::kReach;
    constexpr int kUnrolledRows = P::kUnrolled ? kRows : 1;
    _Pragma("unroll kUnrolledRows") for (u32 r = 0; r < kRows; ++r) {
      Row row;
      P::Input::read_row(buffer + P::input_offset(), r / H::kReach, r % H::kReach, row);
      UNROLL for (int target = 0; target < D::kTile * H::kTile; ++target) {
        const int d = D::tap_between(r / H::kReach, target / H::kTile);
        const int h = H::tap_between(r % H::kReach, target % H::kTile);
        if (d >= 0 && h >= 0) add_row(row, (d * H::kTaps + h) * W::kTaps, target * W::kTile);
      }
    }
  }

  Vector<float, P::kVector> operator[](int u) const { return sums_[u]; }

 private:
  void add_row(const Row& row, int first_tap, int first_result) {
    UNROLL for (int tap = 0; tap < W::kTaps; ++tap) {
      UNROLL for (int i = 0; i < P::kGroupInputs; ++i) {
        const auto weight =
            load<P::kVector>(SharedWeights<P>::at(first_tap + tap, i) + P::lane() * P::kVector);
        UNROLL for (int w = 0; w < W::kTile; ++w) {
          const int input = W::input_of(w, tap);
          if (input < 0) continue;
          UNROLL for (int v = 0; v < P::kVector; ++v) {
            sums_[first_result + w][v] += row[input][P::input_channel(v, i)] * weight[v];
          }
        }
      }
    }
  }

  Vector<float, P::kVector> bias_;
  Vector<float, P::kVector> sums_[P::kResults];
};

/// The `tiles` of a generated kernel; see FusedProblem. `P` is a Tiling, and `Sums` is FmaSums or
/// MmaSums. The results are rounded to `Result`, after the epilogue.
template <class P, class Sums, class Result, class Activation>
class Convolution {
  using T = typename P::T;
  using N = typename P::N;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  static constexpr int kVector = P::kVector;

 public:
  /// `bias` and `residual` may be null.
  Convolution(const T* x, const T* w, const T* bias, const T* residual, int channel_block,
              int split)
      : x_(x), residual_(residual), channel_block_(channel_block), buffers_(split, fetcher()) {
    SharedWeights<P>::load(w, channel_block);
    sums_.prepare(bias, channel_block * P::kBlockOutputs);
  }

  /// Moves on to this block's next tile. False if there is none. All threads must call.
  bool next() {
    if (!buffers_.next(fetcher())) return false;
    origin_ = P::first_output(buffers_.tile(), P::member());
    return true;
  }

  /// Computes the tile. All threads must call.
  void multiply() { sums_.compute(buffers_.buffer()); }

  /// Whether this thread's result number `u` lies within the output.
  bool is_inside(int u) const {
    const Point at = point_of(u);
    return N::has_output(at.n) && D::has_output(at.d) && H::has_output(at.h) && W::has_output(at.w);
  }

  /// Its row-major position in the output, without the channels.
  int position(int u) const {
    const Point at = point_of(u);
    return ((at.n * D::kOutputs + at.d) * H::kOutputs + at.h) * W::kOutputs + at.w;
  }

  Vector<Result, kVector> values(int u) const {
    const int channel = channel_block_ * P::kBlockOutputs + P::lane() * kVector;
    Vector<T, kVector> residual{};
    if (residual_ && is_inside(u) && channel < P::kOutputChannels) {
      residual = load<kVector>(residual_ + i64(position(u)) * P::kOutputChannels + channel);
    }
    const auto sums = sums_[u];
    Vector<Result, kVector> results;
    UNROLL for (int v = 0; v < kVector; ++v) {
      results[v] = Result(Activation()(residual_ ? float(sums[v]) + residual[v] : float(sums[v])));
    }
    return results;
  }

  /// Shared memory that the caller may use after the last tile. All threads must call.
  void* release() const {
    __syncthreads();
    return dynamic_shared();
  }

 private:
  Point point_of(int u) const {
    const Point at = P::template coordinates<1, D::kTile, H::kTile, W::kTile>(u);
    return {origin_.n, origin_.d + at.d * D::kPhases, origin_.h + at.h * H::kPhases,
            origin_.w + at.w * W::kPhases};
  }

  auto fetcher() const {
    return [x = x_, channel = channel_block_ * P::kBlockInputs](T* buffer, Point tile) {
      P::Input::fetch(buffer, x, P::first_input(tile), channel);
    };
  }

  const T* x_;
  const T* residual_;
  int channel_block_;
  DoubleBuffer<P> buffers_;
  Point origin_;
  Sums sums_;
};

}  // namespace netlap::depthwise
