#pragma once

namespace netlap {

/// Lets processes share a GPU without disturbing each other's timings. If NETLAP_LOCK names a file,
/// this holds an exclusive `flock` on it while it lives; else it does nothing. Turns may nest.
class DeviceTurn {
 public:
  /// Waits for the lock. Throws an InputError if the file cannot be opened or made.
  DeviceTurn();
  ~DeviceTurn();
  DeviceTurn(const DeviceTurn&) = delete;
  DeviceTurn& operator=(const DeviceTurn&) = delete;

  /// By this thread so far.
  static double seconds_waited();

 private:
  int file_ = -1;
};

}  // namespace netlap
