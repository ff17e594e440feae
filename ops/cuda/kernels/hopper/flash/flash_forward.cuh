// Attention with an online softmax. The queries are resident, and keys and values are streamed. A
// warpgroup takes the softmax of one tile while the tensor cores apply the weights of the last.
#include "ops/cuda/kernels/hopper/flash/flash_pipeline.cuh"

namespace netlap::flash {

inline i32 bits_of(float x) {
  i32 bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

/// The running maximum and sum of a thread's two rows. Its sums cover only its own columns. As in
/// FlashAttention-4, a maximum stays until a score is well above it, so most tiles rescale nothing.
struct OnlineSoftmax {
  /// The base-2 logarithm of the largest weight that this allows.
  static constexpr float kSlack = 8;

  float to_base_2;  ///< the factor on the scores
  float peaks[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};
  float shifts[2] = {};    ///< the peaks in base 2, or zeros while there are none
  float rescales[2] = {};  ///< what the last move has made of the earlier weights

  /// Whether this thread's scores may be well above their maxima. A positive limit can be compared
  /// with them as integers, of which one instruction takes the maximum of three.
  template <int kCount>
  bool may_move(const float (&s)[kCount]) const {
    bool may = false;
    UNROLL for (int row = 0; row < 2; ++row) {
      i32 top = 0;
      UNROLL for (int i = 2 * row; i < kCount; i += 4) {
        top = scalar::max(top, scalar::max(bits_of(s[i]), bits_of(s[i + 1])));
      }
      may |= !(from_bits<float>(u32(top)) < peaks[row] + kSlack / to_base_2);
    }
    return may;
  }

  /// Raises each maximum that a score of the row is well above.
  template <int kCount>
  void move_peaks(const float (&s)[kCount]) {
    UNROLL for (int row = 0; row < 2; ++row) {
      float even = peaks[row];
      float odd = s[2 * row + 1];
      UNROLL for (int i = 2 * row; i < kCount; i += 4) {
        even = fmaxf(even, s[i]);
        if (i > 2 * row) odd = fmaxf(odd, s[i + 1]);
      }
      float peak =
          across_adjacent<4>(fmaxf(even, odd), [](float a, float b) { return fmaxf(a, b); });
      const bool moves = (peak - peaks[row]) * to_base_2 > kSlack;
      peak = moves ? peak : peaks[row];
      shifts[row] = peak == minus_infinity() ? 0.0F : peak * to_base_2;
      rescales[row] = moves ? exp2_approx(peaks[row] * to_base_2 - shifts[row]) : 1.0F;
      peaks[row] = peak;
      totals[row] *= rescales[row];
    }
  }

  /// Turns a tile of scores into weights, not yet divided by their total. True, for the whole warp,
  /// if the earlier weights must be rescaled.
  template <int kCount>
  bool add(float (&s)[kCount], bool is_first) {
    const bool moves = is_first || __any_sync(~0U, may_move(s));
    if (moves) move_peaks(s);
    UNROLL for (int i = 0; i < kCount; ++i) {
      s[i] = exp2_approx(s[i] * to_base_2 - shifts[row_of(i)]);
      totals[row_of(i)] += s[i];
    }
    return moves;
  }
};

template <class T, class S>
inline void forward(const Operands<T>& in, const Strided<T>& y, const Strided<float>& statistics) {
  using P = Pipeline<T, S>;
  P pipeline(in);
  pipeline.run([&](const Work& work) {
    OnlineSoftmax softmax{in.scale * kLog2E};
    float sums[P::kValueBoxes][32] = {};
    typename P::Scores s;
    const auto weigh = [&](int number, typename P::State tile, const typename P::Kept& kept,
                           bool is_first) {
      fence_accumulators(s);
      pipeline.mask(s, work, number, tile);
      const bool has_moved = softmax.add(s, is_first);
      UNROLL for (int i = 0; i < P::kScores; ++i) s[i] = kept[i] ? s[i] : 0.0F;
      return has_moved;
    };

    const typename P::Kept first_kept(pipeline, work, 0);
    typename P::State last = pipeline.next_tile();
    pipeline.template start_scores<0>(s, last);
    wgmma_wait<0>();
    weigh(0, last, first_kept, true);
    auto weights = P::Weights::template round_to<T>(s);
    NO_UNROLL for (int number = 1; number < work.end_tile; ++number) {
      const typename P::Kept kept(pipeline, work, number);
      const typename P::State tile = pipeline.next_tile();
      pipeline.template start_scores<0>(s, tile);
      P::start_sums(sums, weights, pipeline.streamed(last, 1));
      wgmma_wait<1>();
      const bool has_moved = weigh(number, tile, kept, false);
      wgmma_overlap_with(softmax.totals[0] + softmax.totals[1]);
      wgmma_wait<0>();
      fence_accumulators(sums);
      pipeline.release(last);
      last = tile;
      if (has_moved) {
        UNROLL for (int i = 0; i < 32 * P::kValueBoxes; ++i) {
          sums[i / 32][i % 32] *= softmax.rescales[row_of(i)];
        }
      }
      weights = P::Weights::template round_to<T>(s);
    }
    pipeline.release_resident();
    P::start_sums(sums, weights, pipeline.streamed(last, 1));

    float factors[2];
    UNROLL for (int which = 0; which < 2; ++which) {
      const float total = sum_of_row(softmax.totals[which]);
      factors[which] = total == 0 ? 0.0F : in.kept_scale * rcp_approx(total);
      const int row = pipeline.row(work, which);
      if (statistics.data && row < S::kQueries && first_column() == 0) {
        statistics.data[statistics.offset(work.batch, work.head, row)] =
            softmax.peaks[which] * in.scale + scalar::log(total);
      }
    }
    wgmma_wait<0>();
    fence_accumulators(sums);
    pipeline.release(last);
    pipeline.template store_rows<S::kValueDepth>(sums, factors, y, work);
  });
}

}  // namespace netlap::flash
