// The front end of Radford et al. 2022 (arXiv 2212.04356).
#include "models/audio/log_mel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"

namespace netlap {
namespace {

constexpr int64_t kWindow = 400;
constexpr int64_t kBins = kWindow / 2 + 1;

using Spectrum = std::array<double, kBins>;

// Slaney's mel scale: linear up to 1000 Hz, which is 15 mel, and logarithmic above.
double log_step() { return std::log(6.4) / 27; }
double hertz_of(double mel) {
  return mel < 15 ? mel * 200 / 3 : 1000 * std::exp((mel - 15) * log_step());
}

/// Triangles of equal area.
std::vector<Spectrum> mel_filters(int64_t bands) {
  const double top = 15 + std::log(kLogMelRate / 2000.0) / log_step();
  const auto edge = [&](int64_t i) { return hertz_of(top * i / (bands + 1)); };
  std::vector<Spectrum> filters(bands);
  for (int64_t band = 0; band < bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    for (int64_t bin = 0; bin < kBins; ++bin) {
      const double hertz = static_cast<double>(bin * kLogMelRate) / kWindow;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      filters[band][bin] = std::max(height, 0.0) * 2 / (high - low);
    }
  }
  return filters;
}

/// Of the Hann window around `centre`. The clip is mirrored at its ends.
Spectrum power_spectrum(std::span<const float> samples, int64_t centre) {
  static const auto roots = [] {
    std::array<std::complex<double>, kWindow> table;
    for (int i = 0; i < kWindow; ++i)
      table[i] = std::polar(1.0, 2 * std::numbers::pi * i / kWindow);
    return table;
  }();
  const int64_t last = std::ssize(samples) - 1;
  std::array<std::complex<double>, kBins> sums{};
  for (int64_t i = 0; i < kWindow; ++i) {
    const int64_t at = last - std::abs(last - std::abs(centre - kWindow / 2 + i));
    const double value = samples[at] * (1 - roots[i].real()) / 2;
    if (value == 0) continue;  // most of a padded clip
    for (int64_t bin = 0; bin < kBins; ++bin) sums[bin] += value * roots[bin * i % kWindow];
  }
  Spectrum power{};
  std::ranges::transform(sums, power.begin(), [](auto sum) { return std::norm(sum); });
  return power;
}

}  // namespace

Tensor log_mel(std::span<const float> samples, int64_t bands) {
  if (std::ssize(samples) < kWindow) {
    fail("a spectrogram needs at least {} samples, but there are {}", kWindow, samples.size());
  }
  const int64_t frames = std::ssize(samples) / kLogMelHop;
  const std::vector<Spectrum> filters = mel_filters(bands);
  const Tensor result({DType::F32, {bands, frames}});
  const std::span<float> levels = result.values<float>();
  parallel_for(frames, 16, [&](int64_t begin, int64_t end) {
    for (int64_t frame = begin; frame < end; ++frame) {
      const Spectrum power = power_spectrum(samples, frame * kLogMelHop);
      for (int64_t band = 0; band < bands; ++band) {
        const double sum =
            std::inner_product(power.begin(), power.end(), filters[band].begin(), 0.0);
        levels[band * frames + frame] = static_cast<float>(std::log10(std::max(sum, 1e-10)));
      }
    }
  });
  const float floor = std::ranges::max(levels) - 8;
  for (float& level : levels) level = (std::max(level, floor) + 4) / 4;
  return result;
}

}  // namespace netlap
