// A matrix product with very few rows, as in a decoder's step, for a generated kernel that goes on
// to work on the results. It lasts a few microseconds, so latency counts: a block sums over the
// whole depth, which needs no second pass, and asks for its weights while the kernel before it is
// still running.
namespace netlap {

/// The `tiles` of a generated kernel; see FusedProblem. `S` has the constants that offer_gemv.cpp
/// writes. A *team* of threads computes 8 columns, and each member takes 8 x 8 weights at a time.
template <class T, class Result, class S>
class Gemv {
 public:
  /// `bias` may be null. It waits for the earlier kernels.
  Gemv(const T* a, const T* b, const T* bias) : a_(a) {
    const int wanted = (blockIdx.x * S::kTeams + threadIdx.x % S::kTeams) * 8;
    const int column = wanted < S::kColumns ? wanted : S::kColumns - 8;
    b_ = b + i64(column) * (S::kDepthIsInner ? S::kWeightPitch : 1);
    if constexpr (S::kWeightsAreConstant) load_weights(0);
    UNROLL for (int trip = S::kWeightsAreConstant; trip < kTrips && S::kPrefetches; ++trip) {
      UNROLL for (int i = 0; i < 8; ++i) prefetch(weights(trip, i));
    }
    await_and_release();
    if (bias) bias_ = load<8, S::kBiasAlignment>(bias + column);
  }

  bool next() { return ++calls_ == 1; }

  void multiply() {
    if constexpr (!S::kWeightsAreConstant) load_weights(0);
    accumulate(0);
    _Pragma("unroll 2") for (int trip = 1; trip < kTrips; ++trip) {
      load_weights(trip);
      accumulate(trip);
    }
    __shared__ float shared[S::kMembers * S::kTeams / 32 * S::kRows * 8 * S::kTeams];
    across_strided<S::kMembers, S::kTeams>(sums_, shared, [](float x, float y) { return x + y; });
  }

  bool is_inside(int /*row*/) const { return member() == 0; }
  int position(int row) const { return row; }

  Vector<Result, 8> values(int row) const {
    Vector<Result, 8> y;
    UNROLL for (int j = 0; j < 8; ++j) y[j] = Result(sums_[row * 8 + j] + float(bias_[j]));
    return y;
  }

 private:
  static constexpr int kTrips = (S::kDepth / 8 + S::kMembers - 1) / S::kMembers;

  static int member() { return threadIdx.x / S::kTeams; }
  static bool has_work(int trip) { return 8 * (trip * S::kMembers + member()) < S::kDepth; }
  /// Members without work repeat the first loads, which spares the loop its branches.
  static int depth(int trip) { return has_work(trip) ? 8 * (trip * S::kMembers + member()) : 0; }

  /// The i-th vector of a trip's 8 x 8 weights.
  const T* weights(int trip, int i) const {
    return S::kDepthIsInner ? b_ + i * i64(S::kWeightPitch) + depth(trip)
                            : b_ + (depth(trip) + i) * i64(S::kWeightPitch);
  }

  void load_weights(int trip) {
    UNROLL for (int i = 0; i < 8; ++i) w_[i] = load<8>(weights(trip, i));
  }

  void accumulate(int trip) {
    UNROLL for (int row = 0; row < S::kRows; ++row) {
      const Vector<T, 8> x = load<8>(a_ + row * i64(S::kPitch) + depth(trip));
      UNROLL for (int j = 0; j < 8; ++j) {
        float sum = 0;
        UNROLL for (int k = 0; k < 8; ++k) {
          sum += float(x[k]) * float(S::kDepthIsInner ? w_[j][k] : w_[k][j]);
        }
        sums_[row * 8 + j] += has_work(trip) ? sum : 0.0F;
      }
    }
  }

  const T* a_;
  const T* b_;
  Vector<T, 8> w_[8];
  Vector<T, 8> bias_{};
  float sums_[S::kRows * 8] = {};
  int calls_ = 0;
};

}  // namespace netlap
