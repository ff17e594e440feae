// The front end of Radford et al. 2022 (arXiv 2212.04356). The Fourier transform and the filter
// bank are matrix products, in double precision.
#include "models/audio/log_mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/cpu/evaluate.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kWindow = 400;
constexpr int64_t kBins = kWindow / 2 + 1;
constexpr int64_t kFramesAtOnce = 192;
constexpr double kLeastPower = 1e-10;

// Slaney's mel scale: linear up to 1000 Hz, which is 15 mel, and logarithmic above.
double log_step() { return std::log(6.4) / 27; }
double hertz_of(double mel) {
  return mel < 15 ? mel * 200 / 3 : 1000 * std::exp((mel - 15) * log_step());
}

/// [kBins, bands]: triangles of equal area.
Tensor mel_filters(int64_t bands) {
  const double top = 15 + std::log(kLogMelRate / 2000.0) / log_step();
  const auto edge = [&](int64_t i) { return hertz_of(top * i / (bands + 1)); };
  const Tensor filters({DType::F64, {kBins, bands}});
  const std::span<double> weights = filters.values<double>();
  for (int64_t band = 0; band < bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    for (int64_t bin = 0; bin < kBins; ++bin) {
      const double hertz = static_cast<double>(bin * kLogMelRate) / kWindow;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      weights[bin * bands + band] = std::max(height, 0.0) * 2 / (high - low);
    }
  }
  return filters;
}

/// [kWindow, 2 * kBins]: each bin's cosine and sine, under a Hann window.
Tensor fourier_basis() {
  const auto angle = [](int64_t i) { return 2 * std::numbers::pi * (i % kWindow) / kWindow; };
  std::vector<double> basis;
  for (int64_t i = 0; i < kWindow; ++i) {
    const double hann = (1 - std::cos(angle(i))) / 2;
    for (int64_t bin = 0; bin < kBins; ++bin) {
      basis.push_back(hann * std::cos(angle(bin * i)));
      basis.push_back(hann * std::sin(angle(bin * i)));
    }
  }
  return Tensor::of({kWindow, 2 * kBins}, basis);
}

Tensor product(const Tensor& a, const Tensor& b) {
  const std::vector<cpu::Strided> operands = {{a, View::row_major(a.type())},
                                              {b, View::row_major(b.type())}};
  return cpu::evaluate(MatMul{}, operands)->front();
}

/// [count, kWindow]: the samples around each frame. The clip is mirrored at its ends.
Tensor frames_of(std::span<const float> samples, int64_t first, int64_t count) {
  const Tensor frames({DType::F64, {count, kWindow}});
  const int64_t last = std::ssize(samples) - 1;
  double* to = frames.values<double>().data();
  for (int64_t frame = first; frame < first + count; ++frame) {
    for (int64_t i = 0; i < kWindow; ++i) {
      *to++ = samples[last - std::abs(last - std::abs(frame * kLogMelHop - kWindow / 2 + i))];
    }
  }
  return frames;
}

/// [frames, kBins].
Tensor power_spectra(const Tensor& frames) {
  static const Tensor basis = fourier_basis();
  const Tensor power({DType::F64, {frames.shape()[0], kBins}});
  if (std::ranges::all_of(frames.values<double>(), [](double x) { return x == 0; })) {
    return Tensor::full(power.type(), 0);  // most of a padded clip
  }
  const Tensor spectra = product(frames, basis);
  const double* parts = spectra.values<double>().data();
  for (double& bin : power.values<double>()) {
    bin = parts[0] * parts[0] + parts[1] * parts[1];
    parts += 2;
  }
  return power;
}

}  // namespace

Tensor log_mel(std::span<const float> samples, int64_t bands) {
  if (std::ssize(samples) < kWindow) {
    fail("a spectrogram needs at least {} samples, but there are {}", kWindow, samples.size());
  }
  const int64_t frames = std::ssize(samples) / kLogMelHop;
  const Tensor filters = mel_filters(bands);
  const Tensor result({DType::F32, {bands, frames}});
  const std::span<float> levels = result.values<float>();
  for (int64_t first = 0; first < frames; first += kFramesAtOnce) {
    const int64_t count = std::min(kFramesAtOnce, frames - first);
    const Tensor filtered = product(power_spectra(frames_of(samples, first, count)), filters);
    const double* power = filtered.values<double>().data();
    for (int64_t frame = first; frame < first + count; ++frame) {
      for (int64_t band = 0; band < bands; ++band) {
        levels[band * frames + frame] =
            std::log10(static_cast<float>(std::max(*power++, kLeastPower)));
      }
    }
  }
  const float floor = std::ranges::max(levels) - 8;
  for (float& level : levels) level = (std::max(level, floor) + 4) / 4;
  return result;
}

}  // namespace netlap
