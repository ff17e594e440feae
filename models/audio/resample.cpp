// Band-limited interpolation with a Kaiser-windowed sinc, read from a table.
#include "models/audio/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/base/thread_pool.h"
#include "runtime/tensor/shape.h"

namespace netlap {
namespace {

constexpr double kCutoff = 0.95;  ///< of the lower Nyquist frequency
constexpr int kZeroCrossings = 56;
constexpr int kEntriesPerCrossing = 512;
constexpr double kKaiserBeta = 9;

/// The modified Bessel function of order zero.
double bessel(double x) {
  double sum = 1;
  double root = 1;
  for (int k = 1; k < 32; ++k) {
    root *= x / (2 * k);
    sum += root * root;
  }
  return sum;
}

/// One wing of the filter, and a zero to interpolate towards.
std::vector<double> filter_wing() {
  constexpr int kLast = kZeroCrossings * kEntriesPerCrossing;
  std::vector<double> wing(kLast + 2);
  wing[0] = 1;
  for (int i = 1; i <= kLast; ++i) {
    const double angle = std::numbers::pi * i / kEntriesPerCrossing;
    const double along = static_cast<double>(i) / kLast;
    const double window = bessel(kKaiserBeta * std::sqrt(1 - along * along)) / bessel(kKaiserBeta);
    wing[i] = std::sin(angle) / angle * window;
  }
  return wing;
}

}  // namespace

std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to) {
  if (from == to) return {samples.begin(), samples.end()};
  static const std::vector<double> wing = filter_wing();
  const double stride = static_cast<double>(from) / static_cast<double>(to);
  const double band = kCutoff * std::min(1.0, 1 / stride);
  const double reach = kZeroCrossings / band;
  std::vector<float> result(ceil_div(std::ssize(samples) * to, from));
  parallel_for(std::ssize(result), 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const double centre = static_cast<double>(i) * stride;
      const auto first = static_cast<int64_t>(std::max(0.0, std::ceil(centre - reach)));
      const auto last = std::min(std::ssize(samples) - 1, static_cast<int64_t>(centre + reach));
      double sum = 0;
      for (int64_t k = first; k <= last; ++k) {
        const double at = std::abs(static_cast<double>(k) - centre) * band * kEntriesPerCrossing;
        const auto entry = static_cast<size_t>(at);
        const double fraction = at - static_cast<double>(entry);
        sum += samples[k] * (wing[entry] + fraction * (wing[entry + 1] - wing[entry]));
      }
      result[i] = static_cast<float>(sum * band);
    }
  });
  return result;
}

}  // namespace netlap
