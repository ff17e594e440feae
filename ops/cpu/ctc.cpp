// The CTC loss by the forward-backward algorithm, in log space and FP64.
#include "ops/primitives/ctc.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/cpu/offers.h"

namespace netlap::cpu {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  if (a == kImpossible) return b;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The class of each state of the alignment: the labels, with a blank before and after each.
std::vector<int64_t> states_of(std::span<const int64_t> labels, int64_t blank) {
  std::vector<int64_t> states = {blank};
  for (const int64_t label : labels) states.insert(states.end(), {label, blank});
  return states;
}

/// For each state, the log-probability of stepping into it from the states in `from`, which lie
/// in direction `back` (-1 or 1). A blank may be skipped unless it parts two equal labels.
std::vector<double> step(const std::vector<double>& from, const std::vector<int64_t>& states,
                         int64_t back) {
  std::vector<double> into = from;
  const auto exists = [&](int64_t s) { return s >= 0 && s < std::ssize(states); };
  for (int64_t s = 0; s < std::ssize(states); ++s) {
    if (exists(s + back)) into[s] = log_add(into[s], from[s + back]);
    if (const int64_t far = s + 2 * back; exists(far) && states[far] != states[s]) {
      into[s] = log_add(into[s], from[far]);
    }
  }
  return into;
}

/// Returns the loss of one sequence, and adds its derivative to `gradient`.
template <class T>
double align(const T* scores, int64_t frames, int64_t classes, const std::vector<int64_t>& states,
             T* gradient) {
  const auto emit = [&](std::vector<double>& paths, int64_t t) {
    for (size_t s = 0; s < states.size(); ++s) paths[s] += scores[t * classes + states[s]];
  };
  // alpha[t] covers the first t frames, and beta the frames after the one at hand.
  std::vector<std::vector<double>> alpha(1, std::vector<double>(states.size(), kImpossible));
  std::vector<double> beta = alpha[0];
  alpha[0].front() = beta.back() = 0;
  for (int64_t t = 0; t < frames; ++t) emit(alpha.emplace_back(step(alpha[t], states, -1)), t);
  const double total = step(alpha.back(), states, -1).back();
  for (int64_t t = frames - 1; t >= 0 && total != kImpossible; --t) {
    beta = step(beta, states, 1);
    for (size_t s = 0; s < states.size(); ++s) {
      gradient[t * classes + states[s]] -= std::exp(alpha[t + 1][s] + beta[s] - total);
    }
    emit(beta, t);
  }
  return -total;
}

template <class T>
void run(const Call& call, const KernelArgs& args) {
  const Shape& shape = call.inputs[0].shape;
  const int64_t classes = shape[2];
  const int64_t most_labels = call.inputs[1].shape[1];
  const auto integers = [&](int input) { return static_cast<const int64_t*>(args.inputs[input]); };
  for_each_index({shape[0]}, shape[1] * classes, [&](const Shape& index) {
    const int64_t i = index[0];
    const int64_t frames = std::clamp<int64_t>(integers(2)[i], 0, shape[1]);
    const int64_t count = std::clamp<int64_t>(integers(3)[i], 0, most_labels);
    const std::span labels(integers(1) + i * most_labels, count);
    const auto is_class = [&](int64_t label) { return label >= 0 && label < classes; };
    if (frames != integers(2)[i] || count != integers(3)[i] ||
        !std::ranges::all_of(labels, is_class)) {
      *args.fault = Fault::IndexOutOfRange;
      return;
    }
    const int64_t first = i * shape[1] * classes;
    T* gradient = static_cast<T*>(args.outputs[1]) + first;
    std::fill_n(gradient, shape[1] * classes, 0);
    static_cast<T*>(args.outputs[0])[i] =
        align(static_cast<const T*>(args.inputs[0]) + first, frames, classes,
              states_of(labels, call.op.as<CtcLoss>()->blank), gradient);
  });
}

}  // namespace

void offer_ctc(const Call& call, std::vector<Engine>& engines) {
  if (!call.op.as<CtcLoss>()) return;
  engines.push_back(plain_engine([call](const KernelArgs& args) {
    call.inputs[0].dtype == DType::F64 ? run<double>(call, args) : run<float>(call, args);
  }));
}

}  // namespace netlap::cpu
