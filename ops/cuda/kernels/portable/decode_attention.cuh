// Attention for very few queries, as in a decoder's step. It only reads keys and values, so it does
// without the tensor cores. A block takes one query of one head and a range of the keys. With
// several ranges, as in Flash-Decoding, a second kernel combines their results.
#include "ops/cuda/kernels/portable/strided.cuh"

namespace netlap {

/// `S` has the constants that offer_decode_attention.cpp writes. A *team* of adjacent threads takes
/// one key at a time, and each of its lanes 8 elements of the head.
template <class T, class S>
struct DecodeAttention {
  /// A softmax-weighted sum over some keys, before the division. Weights are relative to `peak`.
  struct alignas(16) Partial {
    float sums[S::kTeam * 8];
    float total;
    float peak;
  };

  Strided<const T> q;
  Strided<const T> k;
  Strided<const T> v;
  Strided<const T> bias;
  Strided<T> y;
  Partial* partials;
  float scale;

  /// It waits for the earlier kernels.
  void attend() const {
    const Row row(blockIdx.x / S::kSplits);
    const int begin = blockIdx.x % S::kSplits * S::kKeysOfSplit;
    const int end = begin + S::kKeysOfSplit < S::kKeys ? begin + S::kKeysOfSplit : S::kKeys;
    const int team = threadIdx.x / S::kTeam;
    // Surplus lanes repeat the first one's loads.
    const bool has_key = column() < S::kKeySize;
    const T* keys = k.data + k.offset(row.batch, row.head / S::kGroup, 0, has_key ? column() : 0);
    const T* values =
        v.data + v.offset(row.batch, row.head / S::kGroup, 0, has_value() ? column() : 0);
    if constexpr (S::kPrefetches) {
      for (int key = begin + team; key < end; key += kTeams) {
        prefetch(keys + key * k.strides[2]);
        prefetch(values + key * v.strides[2]);
      }
    }
    await_and_release();
    const Vector<T, 8> query = load<8>(q.data + row.offset(q, has_key ? column() : 0));

    float peak = lowest();
    float sums[9] = {};  // the last is that of the weights
    for (int first = begin; first < end; first += kTeams * S::kBatch) {
      Vector<T, 8> key_rows[S::kBatch];
      Vector<T, 8> value_rows[S::kBatch];
      float scores[S::kBatch];
      UNROLL for (int u = 0; u < S::kBatch; ++u) {
        const int wanted = first + u * kTeams + team;
        const int key = wanted < end ? wanted : end - 1;
        key_rows[u] = load<8>(keys + key * k.strides[2]);
        value_rows[u] = load<8>(values + key * v.strides[2]);
        scores[u] = S::kBiased ? float(bias.data[row.offset(bias, key)]) : 0.0F;
      }
      float new_peak = peak;
      UNROLL for (int u = 0; u < S::kBatch; ++u) {
        float dot = 0;
        UNROLL for (int j = 0; j < 8; ++j) dot += float(query[j]) * float(key_rows[u][j]);
        scores[u] += scale * across_adjacent<S::kTeam>(has_key ? dot : 0.0F, add);
        if (first + u * kTeams + team >= end) scores[u] = lowest();
        new_peak = fmaxf(new_peak, scores[u]);
      }
      UNROLL for (float& sum : sums) sum *= weight(peak, new_peak);
      peak = new_peak;
      UNROLL for (int u = 0; u < S::kBatch; ++u) {
        const float w = weight(scores[u], peak);
        UNROLL for (int j = 0; j < 8; ++j) sums[j] += w * float(value_rows[u][j]);
        sums[8] += w;
      }
    }

    const float highest =
        across_adjacent<S::kThreads>(peak, [](float a, float b) { return fmaxf(a, b); });
    UNROLL for (float& sum : sums) sum *= weight(peak, highest);
    __shared__ float shared[S::kThreads / 32 * 9 * S::kTeam];
    across_strided<kTeams, S::kTeam>(sums, shared, add);
    if (team > 0) return;
    if constexpr (S::kSplits == 1) {
      store_result(row, sums);
    } else {
      Partial& partial = partials[blockIdx.x];
      UNROLL for (int j = 0; j < 8; ++j) partial.sums[column() + j] = sums[j];
      partial.total = sums[8];
      partial.peak = highest;
    }
  }

  /// The second kernel, with a block of one team for each query. It waits for the first.
  void combine() const {
    await_and_release();
    const Partial* parts = partials + blockIdx.x * i64(S::kSplits);
    float highest = lowest();
    UNROLL for (int i = 0; i < S::kSplits; ++i) highest = fmaxf(highest, parts[i].peak);
    float sums[9] = {};
    UNROLL for (int i = 0; i < S::kSplits; ++i) {
      const float w = weight(parts[i].peak, highest);
      const Vector<float, 8> part = load<8>(parts[i].sums + column());
      UNROLL for (int j = 0; j < 8; ++j) sums[j] += w * part[j];
      sums[8] += w * parts[i].total;
    }
    store_result(Row(blockIdx.x), sums);
  }

 private:
  static constexpr int kTeams = S::kThreads / S::kTeam;
  static constexpr auto add = [](float a, float b) { return a + b; };

  struct Row {
    explicit Row(int index)
        : batch(index / S::kQueries / S::kHeads),
          head(index / S::kQueries % S::kHeads),
          query(index % S::kQueries) {}

    template <class Element>
    i64 offset(const Strided<Element>& tensor, int column) const {
      return tensor.offset(batch, head, query, column);
    }

    int batch, head, query;
  };

  static int column() { return threadIdx.x % S::kTeam * 8; }
  static bool has_value() { return column() < S::kValueSize; }
  static float lowest() { return from_bits<float>(0xff800000); }
  /// Zero, and not NaN, if both are -inf.
  static float weight(float score, float peak) {
    return expf(score - (peak == lowest() ? 0.0F : peak));
  }

  void store_result(const Row& row, const float (&sums)[9]) const {
    // The peak alone adds 1, so only a row in which all is -inf has no total.
    const float factor = 1.0F / (sums[8] == 0 ? 1.0F : sums[8]);
    Vector<T, 8> result;
    UNROLL for (int j = 0; j < 8; ++j) result[j] = T(sums[j] * factor);
    if (has_value()) store(y.data + row.offset(y, column()), result);
  }
};

}  // namespace netlap
