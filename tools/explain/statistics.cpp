#include "tools/explain/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "runtime/measure/device_turn.h"

namespace netlap {
namespace {

constexpr size_t kRounds = 10;
/// Student's t at 97.5%, for 2 to kRounds values.
constexpr std::array kStudent = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};

std::vector<double> log_medians(const std::vector<double>& samples, size_t segments) {
  const auto boundary = [&](size_t i) {
    return samples.begin() + static_cast<ptrdiff_t>(i * samples.size() / segments);
  };
  std::vector<double> logs;
  for (size_t i = 0; i < segments; ++i) {
    logs.push_back(std::log(StepTime::of({boundary(i), boundary(i + 1)}).median));
  }
  return logs;
}

double variance_of_mean(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / (count - 1) / count;
}

int repeats_within(double seconds, double each, int most) {
  return static_cast<int>(std::clamp<double>(seconds / std::max(each, 1e-9), 1, most));
}

}  // namespace

bool Speedup::within_noise() const { return spread && ratio <= *spread && ratio * *spread >= 1; }

std::string to_string(const Speedup& speedup) {
  const int decimals = std::clamp(static_cast<int>(2 - std::log10(speedup.ratio + 1e-9)),
                                  speedup.ratio < 10 ? 2 : 1, 6);
  const std::string ratio = fmt::format("{:.{}f}x", speedup.ratio, decimals);
  if (!speedup.spread) return ratio;
  // Rounded up, so that it never claims more than was measured.
  const double unit = std::pow(10, -decimals);
  const double margin = std::ceil(speedup.ratio * (*speedup.spread - 1) / unit) * unit;
  return fmt::format("{} ± {:.{}f}", ratio, margin, decimals);
}

Speedup speedup_of(const StepTime& baseline, const StepTime& other, bool interleaved) {
  Speedup speedup{baseline.median / other.median};
  const size_t segments = std::min({kRounds, baseline.samples.size(), other.samples.size()});
  if (segments < 2) return speedup;
  std::vector<double> first = log_medians(baseline.samples, segments);
  const std::vector<double> second = log_medians(other.samples, segments);
  if (interleaved) std::ranges::transform(first, second, first.begin(), std::minus());
  const double variance = variance_of_mean(first) + (interleaved ? 0 : variance_of_mean(second));
  const double spread = std::exp(kStudent[segments - 2] * std::sqrt(variance));
  if (std::isfinite(spread)) speedup.spread = spread;
  return speedup;
}

std::vector<StepTime> time_interleaved(std::span<Recording* const> steps, double seconds) {
  struct Sampling {
    int steps_per_sample = 1;  ///< several short steps amortise the timer's overhead
    int count = 1;             ///< samples per round
    std::vector<double> samples;
  };
  const DeviceTurn turn;
  std::vector<Sampling> samplings;
  for (Recording* step : steps) {
    const double once = step->time(1);
    const int steps_per_sample = repeats_within(2e-3, once, 5);
    samplings.push_back(
        {steps_per_sample, repeats_within(seconds / kRounds, once * steps_per_sample, 10'000)});
  }
  for (size_t round = 0; round < kRounds; ++round) {
    progress(fmt::format("timing, round {} of {}", round + 1, kRounds));
    for (size_t i = 0; i < steps.size(); ++i) {
      // The order alternates, so that no step always runs in the thermal state that another left.
      const size_t next = round % 2 == 0 ? i : steps.size() - 1 - i;
      Sampling& sampling = samplings[next];
      for (int n = 0; n < sampling.count; ++n)
        sampling.samples.push_back(steps[next]->time(sampling.steps_per_sample));
    }
  }
  progress("");
  std::vector<StepTime> times;
  for (Sampling& sampling : samplings) times.push_back(StepTime::of(std::move(sampling.samples)));
  return times;
}

}  // namespace netlap
