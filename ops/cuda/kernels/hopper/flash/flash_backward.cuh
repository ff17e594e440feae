// Attention's gradients in two kernels, each of which computes the weights again. That makes seven
// products where five would do. In return every result is summed in one warp's registers, in a
// fixed order, with no FP32 copy of dq to clear, add to and convert. Short sequences gain by that.
#include "ops/cuda/kernels/hopper/flash/flash_pipeline.cuh"

namespace netlap::flash {

/// The sum of y times dy along each of the thread's two rows.
template <class T, class S>
inline void sum_products(const Pipeline<T, S>& pipeline, float (&sums)[2]) {
  UNROLL for (int column = 0; column < S::kValueDepth; column += 16) {
    const auto part = [&](int operand) {
      return pipeline.resident(operand)[column / 64].load(pipeline.first_row_of_warp(),
                                                          column % 64);
    };
    const Fragments<16> dy = part(1);
    const Fragments<16> y = part(2);
    UNROLL for (int i = 0; i < 8; ++i) sums[row_of(i)] += dy.element<T>(i) * y.element<T>(i);
  }
  UNROLL for (int which = 0; which < 2; ++which) sums[which] = sum_of_row(sums[which]);
}

/// Stores a tile of the scores' gradients, which are also those of the bias.
template <class T, class S>
inline void store_score_gradients(const Pipeline<T, S>& pipeline, const Work& work, int number,
                                  const Fragments<S::kTile>& gradients, const Strided<T>& dbias) {
  UNROLL for (int i = 0; i < S::kTile / 2; i += 2) {
    const int row = pipeline.row(work, row_of(i));
    const int key = number * S::kTile + first_column() + column_of(i);
    if (row >= S::kQueries || key >= S::kKeys) continue;
    T* to = dbias.data + dbias.offset(work.batch, work.head, row, key);
    if constexpr (S::kKeys % 2 == 0) {
      *reinterpret_cast<u32*>(to) = gradients.at[i / 8][i / 2 % 4];
    } else {
      to[0] = gradients.template element<T>(i);
      if (key + 1 < S::kKeys) to[1] = gradients.template element<T>(i + 1);
    }
  }
}

/// q, dy and y are resident, and k and v are streamed. It also fills in `Operands::row_terms`.
template <class T, class S>
inline void query_gradient(const Operands<T>& in, const Strided<const float>& statistics,
                           const Strided<T>& dq, const Strided<T>& dbias) {
  using P = Pipeline<T, S>;
  P pipeline(in);
  pipeline.run([&](const Work& work) {
    float shifts[2] = {};
    float means[2] = {};
    UNROLL for (int which = 0; which < 2; ++which) {
      const int row = pipeline.row(work, which);
      if (row >= S::kQueries) continue;
      shifts[which] = kLog2E * statistics.data[statistics.offset(work.batch, work.head, row)];
    }
    sum_products(pipeline, means);

    float sums[P::kKeyBoxes][32] = {};
    NO_UNROLL for (int number = 0; number < work.end_tile; ++number) {
      const typename P::Kept kept(pipeline, work, number);
      const typename P::State tile = pipeline.next_tile();
      typename P::Scores s, ds;
      pipeline.template start_scores<0>(s, tile);
      pipeline.template start_scores<1>(ds, tile);
      wgmma_wait<1>();
      fence_accumulators(s);
      pipeline.mask(s, work, number, tile);
      UNROLL for (int i = 0; i < P::kScores; ++i) {
        s[i] = exp2_approx(s[i] * (in.scale * kLog2E) - shifts[row_of(i)]);
      }
      wgmma_wait<0>();
      fence_accumulators(ds);
      if (number + 1 == work.end_tile) pipeline.release_resident();
      UNROLL for (int i = 0; i < P::kScores; ++i) {
        s[i] *= (kept[i] ? in.kept_scale * ds[i] : 0.0F) - means[row_of(i)];
      }
      const auto gradients = P::Weights::template round_to<T>(s);
      if constexpr (S::kBiasGradient)
        store_score_gradients(pipeline, work, number, gradients, dbias);
      P::start_sums(sums, gradients, pipeline.streamed(tile, 0));
      wgmma_wait<0>();
      fence_accumulators(sums);
      pipeline.release(tile);
    }
    pipeline.template store_rows<S::kDepth>(sums, {in.scale, in.scale}, dq, work);

    // Each thread of a row stores one term. The last rows also clear the padding after them.
    const int which = threadIdx.x % 2;
    const int list = threadIdx.x / 2 % 2;
    const int row = pipeline.row(work, which);
    float* terms = pipeline.row_terms(work, list);
    terms[row] =
        list == 0 ? (which == 0 ? shifts[0] : shifts[1]) : (which == 0 ? means[0] : means[1]);
    if (work.first_row + P::kBlockRows >= S::kQueries) terms[row + P::kBlockRows] = 0;
  });
}

/// k and v are resident, and q and dy are streamed, so the scores are transposed.
template <class T, class S>
inline void key_gradients(const Operands<T>& in, const Strided<T>& dk, const Strided<T>& dv) {
  using P = Pipeline<T, S>;
  P pipeline(in);
  pipeline.run([&](const Work& work) {
    float key_sums[P::kKeyBoxes][32] = {};
    float value_sums[P::kValueBoxes][32] = {};
    if (work.first_tile >= work.end_tile) pipeline.release_resident();
    NO_UNROLL for (int number = work.first_tile; number < work.end_tile; ++number) {
      const typename P::Kept kept(pipeline, work, number);
      const typename P::State tile = pipeline.next_tile();
      const auto term = [&](int list, int i) {
        return load<2>(pipeline.streamed_terms(tile, list) + first_column() + i / 4 * 8)[i % 2];
      };
      typename P::Scores s, ds;
      pipeline.template start_scores<0>(s, tile);
      pipeline.template start_scores<1>(ds, tile);
      wgmma_wait<1>();
      fence_accumulators(s);
      pipeline.mask(s, work, number, tile);
      UNROLL for (int i = 0; i < P::kScores; ++i) {
        s[i] = exp2_approx(s[i] * (in.scale * kLog2E) - term(0, i));
      }
      wgmma_wait<0>();
      fence_accumulators(ds);
      if (number + 1 == work.end_tile) pipeline.release_resident();
      UNROLL for (int i = 0; i < P::kScores; ++i) {
        ds[i] = s[i] * ((kept[i] ? in.kept_scale * ds[i] : 0.0F) - term(1, i));
        s[i] = kept[i] ? s[i] : 0.0F;
      }
      const auto weights = P::Weights::template round_to<T>(s);
      const auto gradients = P::Weights::template round_to<T>(ds);
      P::start_sums(value_sums, weights, pipeline.streamed(tile, 1));
      P::start_sums(key_sums, gradients, pipeline.streamed(tile, 0));
      wgmma_wait<0>();
      fence_accumulators(value_sums);
      fence_accumulators(key_sums);
      pipeline.release(tile);
    }
    pipeline.template store_rows<S::kDepth>(key_sums, {in.scale, in.scale}, dk, work);
    pipeline.template store_rows<S::kValueDepth>(value_sums, {in.kept_scale, in.kept_scale}, dv,
                                                 work);
  });
}

}  // namespace netlap::flash
