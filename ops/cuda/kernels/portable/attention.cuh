// Attention and its gradients straight from their definitions, in FP32 and off the tensor cores. A
// team of adjacent threads computes the results of one query or of a few keys, each thread 8
// adjacent elements of them. All rows of a block belong to one head.
#include "ops/cuda/kernels/portable/strided.cuh"

namespace netlap::attention {

constexpr int kThreads = 256;
constexpr int kWidth = 8;
/// They share the reading and converting of each query.
constexpr int kKeysPerTeam = 4;

struct Problem {
  int heads, queries, keys, depth, value_depth;
  int team;  ///< threads for each row: a power of two, at most 32
  bool causal;
  int group;  ///< query heads for each head of k and v; above 1 only in the forward pass
};

/// Of a result, only the rows that meet one of these evenly spread runs are needed.
template <class T>
struct Result : Strided<T> {
  int runs = 0;
  i64 run_length = 0, last_start = 0;

  bool needs(i64 first, int count) const {
    for (int i = 0; i < runs; ++i) {
      const i64 start = runs > 1 ? last_start * i / (runs - 1) : 0;
      if (first < start + run_length && start < first + count) return true;
    }
    return false;
  }
};

/// Those that a kernel does not use are null.
template <class T>
struct Operands {
  float scale, kept_scale;
  Strided<const T> q, k, v, bias, y, dy;
  Strided<const float> statistics;
  Strided<const bool> hidden_rows, mask;
  Strided<const i32> keep;
};

/// With `kHiddenRows`, the gradients are those of HiddenRowsGrad: they come from the hidden rows
/// alone, whose scores count as zero.
template <class T, Problem P, bool kHiddenRows = false>
class Team {
 public:
  /// `rows` is the number of queries or of keys, whichever the result has a row for.
  Team(const Operands<T>& in, i64 block, int rows, int rows_per_team) : in_(in), rows_(rows) {
    const int rows_per_block = kThreads / P.team * rows_per_team;
    const int blocks_per_head = (rows + rows_per_block - 1) / rows_per_block;
    batch_ = int(block / blocks_per_head / P.heads);
    head_ = int(block / blocks_per_head % P.heads);
    first_ = int(block % blocks_per_head) * rows_per_block + threadIdx.x / P.team * rows_per_team;
  }

  /// The softmax is taken online: the sums are rescaled whenever the peak rises.
  void forward(const Result<T>& y, const Result<float>& statistics = {}) const {
    if (!any_in_block(is_needed(y, P.value_depth) || is_needed(statistics, 1))) return;
    const Part q = read(in_.q, own(), P.depth);
    const Strided<const T> keys = of_group(in_.k), values = of_group(in_.v);
    Part sum = {};
    float peak = minus_infinity();
    float total = 0;
    for (int key = 0; key < P.keys; ++key) {
      const float s = score(own(), key, q, read(keys, key, P.depth));
      const float higher = scalar::max(peak, s);
      const float shift = higher == minus_infinity() ? 0.0F : higher;
      const float rescale = scalar::exp(peak - shift);
      const float weight = scalar::exp(s - shift);
      const Part v = read(values, key, P.value_depth);
      const float kept = dropped_out(weight, own(), key);
      UNROLL for (int i = 0; i < kWidth; ++i) sum[i] = sum[i] * rescale + kept * v[i];
      total = total * rescale + weight;
      peak = higher;
    }
    UNROLL for (int i = 0; i < kWidth; ++i) sum[i] = total == 0 ? 0.0F : sum[i] / total;
    write(y, P.value_depth, sum);
    if (statistics.data && exists() && column_ == 0)
      at(statistics, own()) = peak + scalar::log(total);
  }

  void query_gradient(const Result<T>& dq, const Result<T>& dbias = {}) const {
    const bool takes_part = !kHiddenRows || at(in_.hidden_rows, own());
    if (!any_in_block(takes_part && (is_needed(dq, P.depth) || is_needed(dbias, P.keys)))) return;
    const Query query = read_query(own());
    Part sum = {};
    for (int key = 0; key < P.keys; ++key) {
      const Part k = read(in_.k, key, P.depth);
      const float gradient = pair(query, key, k, read(in_.v, key, P.value_depth)).product_gradient;
      add_scaled(sum, gradient, k);
      if (dbias.data && exists() && column_ == 0) at(dbias, own(), key) = T(gradient / in_.scale);
    }
    if (takes_part) write(dq, P.depth, sum);
  }

  void key_gradients(const Result<T>& dk, const Result<T>& dv = {}) const {
    bool has_work = kHiddenRows && finds_hidden_row();
    for (int i = 0; !kHiddenRows && i < kKeysPerTeam; ++i) {
      has_work |= is_needed(dk, P.depth, i) || is_needed(dv, P.value_depth, i);
    }
    if (!any_in_block(has_work)) return;
    Part k[kKeysPerTeam], v[kKeysPerTeam], key_sums[kKeysPerTeam], value_sums[kKeysPerTeam] = {};
    UNROLL for (int i = 0; i < kKeysPerTeam; ++i) {
      k[i] = read(in_.k, own(i), P.depth);
      v[i] = read(in_.v, own(i), P.value_depth);
      key_sums[i] = kHiddenRows ? read(dk, own(i), P.depth) : Part{};
    }
    for (int number = 0; number < P.queries; ++number) {
      if (kHiddenRows && !at(in_.hidden_rows, number)) continue;
      const Query query = read_query(number);
      if (kHiddenRows && is_zero(query.dy)) continue;  // most losses ignore the padding
      UNROLL for (int i = 0; i < kKeysPerTeam; ++i) {
        const Pair both = pair(query, own(i), k[i], v[i]);
        add_scaled(key_sums[i], both.product_gradient, query.q);
        add_scaled(value_sums[i], both.weight, query.dy);
      }
    }
    UNROLL for (int i = 0; i < kKeysPerTeam; ++i) {
      write(dk, P.depth, key_sums[i], i);
      if (dv.data) write(dv, P.value_depth, value_sums[i], i);
    }
  }

 private:
  /// This thread's elements of a row.
  using Part = Vector<float, kWidth>;

  struct Query {
    int number;
    Part q, dy;
    float log_sum_exp;
    float mean_gradient;  ///< of its weights, weighted by them
  };
  struct Pair {
    float weight;            ///< after dropout
    float product_gradient;  ///< of q k', before the scale
  };

  static float minus_infinity() { return from_bits<float>(0xff800000U); }

  static bool any_in_block(bool flag) {
    return across_adjacent<kThreads>(int(flag), [](int a, int b) { return a | b; }) != 0;
  }

  static float dot(const Part& a, const Part& b) {
    float sum = 0;
    UNROLL for (int i = 0; i < kWidth; ++i) sum += a[i] * b[i];
    return across_adjacent<P.team>(sum, [](float x, float y) { return x + y; });
  }

  static bool is_zero(const Part& x) {
    int nonzero = 0;
    UNROLL for (int i = 0; i < kWidth; ++i) nonzero |= x[i] != 0;
    return across_adjacent<P.team>(nonzero, [](int a, int b) { return a | b; }) == 0;
  }

  static void add_scaled(Part& sum, float factor, const Part& x) {
    UNROLL for (int i = 0; i < kWidth; ++i) sum[i] += factor * x[i];
  }

  /// Beyond the last row a team repeats that and stores nothing, since shuffles need whole warps.
  int own(int i = 0) const { return exists(i) ? first_ + i : rows_ - 1; }
  bool exists(int i = 0) const { return first_ + i < rows_; }

  /// The same head for every query head.
  Strided<const T> of_group(const Strided<const T>& x) const {
    return {x.data + x.offset(0, head_ / P.group, 0),
            {x.strides[0], 0, x.strides[2], x.strides[3]}};
  }

  template <class U>
  U& at(const Strided<U>& x, int row, int column = 0) const {
    return x.data[x.offset(batch_, head_, row, column)];
  }
  template <class U>
  bool is_needed(const Result<U>& x, int size, int i = 0) const {
    return x.needs(x.offset(batch_, head_, own(i)), size);
  }

  float dropped_out(float x, int query, int key) const {
    if (!in_.keep.data) return x;
    return (at(in_.keep, query, key / 32) >> key % 32 & 1) != 0 ? in_.kept_scale * x : 0.0F;
  }

  /// Zeros beyond the row's `size`.
  template <class U>
  Part read(const Strided<U>& x, int row, int size) const {
    Part part = {};
    if (column_ >= size) return part;
    const Vector<T, kWidth> stored = load<kWidth>(static_cast<const T*>(&at(x, row, column_)));
    UNROLL for (int i = 0; i < kWidth; ++i) part[i] = float(stored[i]);
    return part;
  }

  void write(const Strided<T>& x, int size, const Part& part, int row = 0) const {
    if (!exists(row) || column_ >= size) return;
    Vector<T, kWidth> stored;
    UNROLL for (int i = 0; i < kWidth; ++i) stored[i] = T(part[i]);
    store(&at(x, own(row), column_), stored);
  }

  /// The threads of the block share the search.
  bool finds_hidden_row() const {
    bool found = false;
    for (int i = threadIdx.x; i < P.queries; i += kThreads) found |= at(in_.hidden_rows, i);
    return found;
  }

  Query read_query(int number) const {
    const Part dy = read(in_.dy, number, P.value_depth);
    return {number, read(in_.q, number, P.depth), dy, at(in_.statistics, number),
            dot(dy, read(in_.y, number, P.value_depth))};
  }

  float score(int query, int key, const Part& q, const Part& k) const {
    float s = kHiddenRows ? 0.0F : in_.scale * dot(q, k);
    if (in_.bias.data) s += float(at(in_.bias, query, key));
    return P.causal && key > query ? minus_infinity() : s;
  }

  Pair pair(const Query& query, int key, const Part& k, const Part& v) const {
    const float weight = scalar::exp(score(query.number, key, query.q, k) - query.log_sum_exp);
    const float of_weight = dropped_out(dot(query.dy, v), query.number, key);
    const float gradient = in_.scale * weight * (of_weight - query.mean_gradient);
    const bool is_masked = in_.mask.data && at(in_.mask, query.number, key);
    return {dropped_out(weight, query.number, key), is_masked ? 0.0F : gradient};
  }

  const Operands<T>& in_;
  int rows_, batch_, head_, first_;
  int column_ = threadIdx.x % P.team * kWidth;
};

}  // namespace netlap::attention
