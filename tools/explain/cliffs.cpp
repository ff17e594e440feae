#include "tools/explain/cliffs.h"

#include <algorithm>

namespace netlap {
namespace {

constexpr double kMinSteepness = 1.25;
constexpr double kMinSeconds = 3e-6;  ///< the cost of one launch is not a cliff

double work_ratio(const Timing& from, const Timing& to) {
  return from.work > 0 && to.work > 0 ? to.work / from.work : 1;
}

/// Less work need not be faster, since small sizes leave a device idle.
double steepness(const Timing& fast, const Timing& slow) {
  if (fast.min <= 0 || slow.min - fast.min < kMinSeconds) return 1;
  return std::min(slow.median / fast.median, slow.min / fast.min) /
         std::max(1.0, work_ratio(fast, slow));
}

}  // namespace

std::vector<Cliff> find_cliffs(std::span<const Timing> curve) {
  std::vector<Cliff> cliffs;
  for (size_t i = 1; i < curve.size(); ++i) {
    const Timing& from = curve[i - 1];
    const Timing& to = curve[i];
    const double factor = std::max(steepness(from, to), steepness(to, from));
    if (factor < kMinSteepness) continue;
    cliffs.push_back({i, to.median / from.median, work_ratio(from, to), factor});
  }
  return cliffs;
}

}  // namespace netlap
