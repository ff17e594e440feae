#pragma once

#include <algorithm>

#include "runtime/tensor/shape.h"

namespace netlap {

/// The elements of a dense result, in memory order, by which the tuner judges a candidate: a few
/// runs, spread evenly from the first element to the last.
struct SpotCheck {
  static constexpr int64_t kRuns = 16;

  explicit SpotCheck(int64_t count)
      : run(std::min<int64_t>(1024, ceil_div(count, kRuns))), last_start(count - run) {}

  int64_t start(int64_t index) const { return last_start * index / (kRuns - 1); }

  int64_t run;
  int64_t last_start;
};

}  // namespace netlap
