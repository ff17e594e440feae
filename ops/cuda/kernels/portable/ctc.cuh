// The CTC loss by the forward-backward algorithm in log space, with a block for each sequence.
//
// The workspace holds, for each sequence, alpha and beta for every frame and state. They are FP64,
// since the gradient is the small difference of logarithms that grow with the length.
namespace netlap::ctc {

struct Sizes {
  i64 frames, classes, labels;
  int blank, threads;
};

constexpr double kImpossible = -1e300;

/// The sum of three probabilities. All are measured from the largest, so T is precise enough.
template <class T>
double log_sum(double a, double b, double c) {
  const double most = scalar::max(a, scalar::max(b, c));
  const T sum = scalar::exp(T(a - most)) + scalar::exp(T(b - most)) + scalar::exp(T(c - most));
  return most + scalar::log(sum);
}

/// The labels with a blank before and after each.
template <class T>
struct States {
  const i64* labels;
  int count;
  int blank;

  int class_of(int s) const { return s % 2 == 0 ? blank : int(labels[s / 2]); }

  /// The log-probability of stepping into `s` from `from`, whose states lie in direction `back`.
  double step(const double* from, int s, int back) const {
    const int near = s + back;
    const int far = near + back;
    const bool skips = far >= 0 && far < count && class_of(far) != class_of(s);
    return log_sum<T>(from[s], near >= 0 && near < count ? from[near] : kImpossible,
                      skips ? from[far] : kImpossible);
  }
};

template <Sizes N, class T>
void align(const T* scores, const i64* labels, const i64* frame_counts, const i64* label_counts,
           T* losses, T* gradient, double* workspace, unsigned* fault) {
  constexpr i64 kMostStates = 2 * N.labels + 1;
  constexpr i64 kTable = (N.frames + 1) * kMostStates;
  const i64 sequence = blockIdx.x;
  const int thread = threadIdx.x;
  scores += sequence * N.frames * N.classes;
  gradient += sequence * N.frames * N.classes;
  labels += sequence * N.labels;
  const i64 frames = frame_counts[sequence];
  const i64 count = label_counts[sequence];
  bool valid = frames >= 0 && frames <= N.frames && count >= 0 && count <= N.labels;
  for (int i = 0; valid && i < count; ++i) valid = labels[i] >= 0 && labels[i] < N.classes;
  if (!valid) {
    *fault = kIndexOutOfRange;
    return;
  }

  // Row i of alpha covers the first i frames, and row i of beta the last i.
  const States<T> states{labels, int(2 * count + 1), N.blank};
  double* alpha = workspace + sequence * 2 * kTable;
  double* beta = alpha + kTable;
  const auto score = [&](i64 t, int s) {
    return scalar::max(double(scores[t * N.classes + states.class_of(s)]), kImpossible);
  };
  for (int s = thread; s < states.count; s += N.threads) {
    alpha[s] = s == 0 ? 0 : kImpossible;
    beta[s] = s == states.count - 1 ? 0 : kImpossible;
  }
  for (i64 i = thread; i < N.frames * N.classes; i += N.threads) gradient[i] = 0;
  __syncthreads();
  for (i64 i = 0; i < frames; ++i) {
    const i64 row = i * kMostStates;
    for (int s = thread; s < states.count; s += N.threads) {
      alpha[row + kMostStates + s] = states.step(alpha + row, s, -1) + score(i, s);
      beta[row + kMostStates + s] = states.step(beta + row, s, 1) + score(frames - 1 - i, s);
    }
    __syncthreads();
  }

  const double total = states.step(alpha + frames * kMostStates, states.count - 1, -1);
  const bool fits = !(total <= kImpossible);
  if (thread == 0) losses[sequence] = fits ? T(-total) : -scalar::log(T(0));
  // One thread a frame, so that the sums need no atomics and always have the same order.
  for (i64 t = thread; fits && t < frames; t += N.threads) {
    for (int s = 0; s < states.count; ++s) {
      const double through =
          alpha[(t + 1) * kMostStates + s] + beta[(frames - t) * kMostStates + s];
      gradient[t * N.classes + states.class_of(s)] -= scalar::exp(T(through - score(t, s) - total));
    }
  }
}

}  // namespace netlap::ctc
