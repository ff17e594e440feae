#pragma once

#include "runtime/base/stopwatch.h"
#include "runtime/execute/device.h"

namespace netlap {

/// Tells whether another process is running on a GPU right now. Processes take turns on a card in
/// time slices of a millisecond or more, which a timing cannot tell from a slow kernel.
class SharingProbe {
 public:
  explicit SharingProbe(Device& device) : device_(device) {}

  /// Waits for the device. Takes a few microseconds on an idle one.
  bool is_shared();

 private:
  bool had_to_wait();

  Device& device_;
  Memory memory_;
};

/// Tells whether another process competed for a device, GPU or CPU, during a timing.
class SharingWatch {
 public:
  explicit SharingWatch(Device& device);

  /// Since construction. For a GPU it says only whether that is so now.
  bool was_shared() const;

 private:
  Device& device_;
  Stopwatch watch_;
  double seconds_queued_;
};

}  // namespace netlap
