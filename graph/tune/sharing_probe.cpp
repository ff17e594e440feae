#include "graph/tune/sharing_probe.h"

#include "runtime/base/stopwatch.h"

namespace netlap {

bool SharingProbe::is_shared() {
  if (!memory_) memory_ = device_.allocate(1);
  device_.synchronize();
  // One long wait may be this thread losing its core.
  return had_to_wait() && (had_to_wait() || had_to_wait());
}

bool SharingProbe::had_to_wait() {
  // Well above the round trip to an idle GPU, and below a time slice.
  constexpr double kLongestIdleRoundTrip = 300e-6;
  const Stopwatch watch;
  device_.fill(memory_.get(), 0, 1);
  device_.synchronize();
  return watch.seconds() > kLongestIdleRoundTrip;
}

}  // namespace netlap
