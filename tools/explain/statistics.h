#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtime/measure/profile.h"

namespace netlap {

/// How many times faster one step is than another.
struct Speedup {
  double ratio = 1;  ///< of the medians
  /// The 95% confidence interval runs from `ratio / spread` to `ratio * spread`. Nothing if there
  /// are too few samples to tell.
  std::optional<double> spread;

  /// The interval is known and includes 1.
  bool within_noise() const;
};

/// "3.21x ± 0.04".
std::string to_string(const Speedup& speedup);

/// Clocks and temperature drift, so neighbouring samples are not independent: the interval comes
/// from the medians of ten segments of each run. `interleaved` says that the runs' segments
/// alternated, as `time_interleaved` does, and then drift that both runs share cancels.
Speedup speedup_of(const StepTime& baseline, const StepTime& other, bool interleaved);

/// Times warmed-up steps in ten rounds, each for about `seconds` in all.
std::vector<StepTime> time_interleaved(std::span<Recording* const> steps, double seconds);

}  // namespace netlap
