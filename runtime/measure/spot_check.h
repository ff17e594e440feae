#pragma once

#include <algorithm>

#include "runtime/tensor/view.h"

namespace netlap {

/// The elements of a result, in memory order, by which the tuner judges a candidate: a few
/// runs, spread evenly from the first element to the last.
struct SpotCheck {
  static constexpr int64_t kRuns = 16;

  explicit SpotCheck(int64_t count)
      : run(std::min<int64_t>(1024, ceil_div(count, kRuns))), last_start(count - run) {}

  /// The elements of a result with those in the gaps between its rows, which no kernel writes.
  static int64_t span_of(const View& view) { return view.end() - view.offset; }

  int64_t start(int64_t index) const { return last_start * index / (kRuns - 1); }

  int64_t run;
  int64_t last_start;
};

}  // namespace netlap
