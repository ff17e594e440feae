#include "runtime/measure/sharing_probe.h"

#include <filesystem>
#include <fstream>

#include "runtime/measure/device_turn.h"

namespace netlap {
namespace {

/// For how long this process's threads have been ready to run but had no core, as Linux counts it.
double seconds_queued() {
  double total = 0;
  std::error_code error;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", error)) {
    double running = 0;
    double queued = 0;
    std::ifstream(thread.path() / "schedstat") >> running >> queued;
    total += queued / 1e9;
  }
  return total;
}

}  // namespace

SharingWatch::SharingWatch(Device& device) : device_(device), seconds_queued_(seconds_queued()) {}

bool SharingWatch::was_shared() const {
  if (device_.info().kind == DeviceKind::Cuda) {
    const DeviceTurn turn;
    return SharingProbe(device_).is_shared();
  }
  // Waking a thread takes a moment on an idle machine too.
  constexpr double kShortestWait = 5e-3;
  return seconds_queued() - seconds_queued_ > 0.2 * watch_.seconds() + kShortestWait;
}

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
