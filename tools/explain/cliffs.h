#pragma once

#include <span>
#include <vector>

namespace netlap {

/// One point of a curve.
struct Timing {
  double median = 0;
  double min = 0;
  double work = 0;  ///< FLOPs, or for a step that has none, bytes
};

/// The time changes between two neighbouring points by more than the work does.
struct Cliff {
  size_t after = 0;  ///< the index of the second
  double time_ratio = 1;
  double work_ratio = 1;
  double steepness = 1;  ///< the factor that the work does not explain; above 1 for a drop too
};

/// In the order of the curve. A jump must show in the fastest steps as well as in the medians, so
/// a disturbed measurement makes no cliff.
std::vector<Cliff> find_cliffs(std::span<const Timing> curve);

}  // namespace netlap
