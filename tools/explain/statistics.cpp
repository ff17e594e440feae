#include "tools/explain/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr size_t kRounds = 10;
/// Student's t at 97.5%, for 2 to kRounds values.
constexpr std::array kStudent = {12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};

std::vector<double> log_medians(const std::vector<double>& samples, size_t stretches) {
  const auto boundary = [&](size_t i) {
    return samples.begin() + static_cast<ptrdiff_t>(i * samples.size() / stretches);
  };
  std::vector<double> logs;
  for (size_t i = 0; i < stretches; ++i) {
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

int fitting(double seconds, double each, int most) {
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
  const size_t stretches = std::min({kRounds, baseline.samples.size(), other.samples.size()});
  if (stretches < 2) return speedup;
  std::vector<double> first = log_medians(baseline.samples, stretches);
  const std::vector<double> second = log_medians(other.samples, stretches);
  if (interleaved) std::ranges::transform(first, second, first.begin(), std::minus());
  const double variance = variance_of_mean(first) + (interleaved ? 0 : variance_of_mean(second));
  const double spread = std::exp(kStudent[stretches - 2] * std::sqrt(variance));
  if (std::isfinite(spread)) speedup.spread = spread;
  return speedup;
}

std::vector<StepTime> time_interleaved(std::span<Recording* const> steps, double seconds) {
  struct Turn {
    int together = 1;  ///< steps a sample, to keep the timer's own cost out of short ones
    int count = 1;     ///< samples a round
    std::vector<double> samples;
  };
  std::vector<Turn> turns;
  for (Recording* step : steps) {
    const double once = step->time(1);
    const int together = fitting(2e-3, once, 5);
    turns.push_back({together, fitting(seconds / kRounds, once * together, 10'000)});
  }
  for (size_t round = 0; round < kRounds; ++round) {
    progress(fmt::format("timing, round {} of {}", round + 1, kRounds));
    for (size_t i = 0; i < steps.size(); ++i) {
      // The order alternates, so that no step always inherits the same neighbour's heat.
      const size_t next = round % 2 == 0 ? i : steps.size() - 1 - i;
      Turn& turn = turns[next];
      for (int n = 0; n < turn.count; ++n) turn.samples.push_back(steps[next]->time(turn.together));
    }
  }
  progress("");
  std::vector<StepTime> times;
  for (Turn& turn : turns) times.push_back(StepTime::of(std::move(turn.samples)));
  return times;
}

}  // namespace netlap
