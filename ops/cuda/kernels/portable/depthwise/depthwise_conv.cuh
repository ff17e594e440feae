// A depthwise or small-group convolution, or its data gradient, a tile at a time, for a generated
// kernel that takes each thread's results from its registers.
//
// The block keeps its weights in shared memory, in FP32. A thread converts each row of its inputs
// once, and adds it to all the rows of its outputs that it reaches.
namespace depthwise {

/// `P` is a Tiling. The results are rounded to `Result`, after the epilogue.
template <class P, class Result, class Activation>
class Convolution {
  using T = typename P::T;
  using N = typename P::N;
  using D = typename P::D;
  using H = typename P::H;
  using W = typename P::W;
  using Buffers = DoubleBuffer<P, P::Input::kBytes>;
  static constexpr int kVector = P::kVector;

 public:
  /// `bias` and `residual` may be null.
  Convolution(const T* x, const T* w, const T* bias, const T* residual, int channel_block,
              int split)
      : x_(x), residual_(residual), channel_block_(channel_block), buffers_(split, fetcher()) {
    UNROLL for (int v = 0; v < kVector; ++v) bias_[v] = bias ? float(bias[channel() + v]) : 0.0F;
    stage_weights(w);
  }

  /// Computes this block's next tile. False if there is none. All threads must call.
  bool next() {
    if (!buffers_.next(fetcher())) return false;
    origin_ = P::first_output(buffers_.tile(), P::thread());
    compute(buffers_.buffer() + P::input_offset());
    return true;
  }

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
    Vector<T, kVector> residual{};
    if (residual_ && is_inside(u)) {
      residual = load<kVector>(residual_ + i64(position(u)) * P::kOutputChannels + channel());
    }
    Vector<Result, kVector> results;
    UNROLL for (int v = 0; v < kVector; ++v) {
      results[v] = Result(Activation()(residual_ ? sums_[u][v] + residual[v] : sums_[u][v]));
    }
    return results;
  }

  /// Shared memory that the caller may use after the last tile. All threads must call.
  void* release() const {
    __syncthreads();
    return dynamic_shared();
  }

 private:
  static constexpr int kResults = D::kTile * H::kTile * W::kTile;
  /// The weights lie as [tap][input of the group][output]. The padding spreads the transposing
  /// stores over the banks.
  static constexpr int kWeightPitch = P::kBlockOutputs + smaller(kVector, 4);

  static float* weights() { return reinterpret_cast<float*>(dynamic_shared() + Buffers::kBytes); }

  /// This thread's first output channel. Surplus threads take the last vector.
  int channel() const {
    return smaller(channel_block_ * P::kBlockOutputs + P::lane() * kVector,
                   P::kOutputChannels - kVector);
  }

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

  /// Where the block's weight number `e` belongs. A data gradient mirrors the taps, and swaps each
  /// group's inputs and outputs.
  static int slot_of(u32 e) {
    constexpr u32 kInner = P::kTransposed ? P::kGroupOutputs : P::kGroupInputs;
    const u32 inner = e % kInner;
    const u32 tap = e / kInner % P::kTaps;
    const u32 outer = e / (kInner * P::kTaps);
    if (!P::kTransposed) return (tap * P::kGroupInputs + inner) * kWeightPitch + outer;
    return ((P::kTaps - 1 - tap) * P::kGroupInputs + outer % P::kGroupInputs) * kWeightPitch +
           outer / P::kGroupInputs * P::kGroupOutputs + inner;
  }

  void stage_weights(const T* w) const {
    constexpr int kCount = P::kBlockOutputs * P::kTaps * P::kGroupInputs;
    constexpr int kLast = P::kOutputChannels * P::kTaps * P::kGroupInputs - 1;
    constexpr int kBatch = smaller(ceil_div(kCount, P::kThreads), 16);
    _Pragma("unroll 1") for (int done = 0; done < kCount; done += kBatch * P::kThreads) {
      T batch[kBatch];
      UNROLL for (int j = 0; j < kBatch; ++j) {
        const int e = done + j * P::kThreads + threadIdx.x;
        batch[j] = w[smaller(channel_block_ * kCount + e, kLast)];
      }
      UNROLL for (int j = 0; j < kBatch; ++j) {
        const int e = done + j * P::kThreads + threadIdx.x;
        if (e < kCount) weights()[slot_of(e)] = batch[j];
      }
    }
  }

  void compute(const T* inputs) {
    UNROLL for (int u = 0; u < kResults; ++u) {
      UNROLL for (int v = 0; v < kVector; ++v) sums_[u][v] = bias_[v];
    }
    constexpr int kRows = D::kReach * H::kReach;
    constexpr int kUnrolledRows = P::kUnrolled ? kRows : 1;
    _Pragma("unroll kUnrolledRows") for (u32 r = 0; r < kRows; ++r) {
      float row[W::kReach][P::kThreadInputs];
      P::Input::read_row(inputs, r / H::kReach, r % H::kReach, row);
      UNROLL for (int target = 0; target < D::kTile * H::kTile; ++target) {
        const int d = D::tap_between(r / H::kReach, target / H::kTile);
        const int h = H::tap_between(r % H::kReach, target % H::kTile);
        if (d >= 0 && h >= 0) add_row(row, (d * H::kTaps + h) * W::kTaps, target * W::kTile);
      }
    }
  }

  void add_row(const float (&row)[W::kReach][P::kThreadInputs], int first_tap, int first_result) {
    const float* mine = weights() + P::lane() * kVector;
    UNROLL for (int tap = 0; tap < W::kTaps; ++tap) {
      UNROLL for (int i = 0; i < P::kGroupInputs; ++i) {
        const auto weight =
            load<kVector>(mine + ((first_tap + tap) * P::kGroupInputs + i) * kWeightPitch);
        UNROLL for (int w = 0; w < W::kTile; ++w) {
          const int input = W::input_of(w, tap);
          if (input < 0) continue;
          UNROLL for (int v = 0; v < kVector; ++v) {
            sums_[first_result + w][v] += row[input][P::input_channel(v, i)] * weight[v];
          }
        }
      }
    }
  }

  const T* x_;
  const T* residual_;
  int channel_block_;
  Buffers buffers_;
  Point origin_;
  float bias_[kVector];
  float sums_[kResults][kVector];
};

}  // namespace depthwise
