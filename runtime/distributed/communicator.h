#pragma once

#include <cstdint>
#include <string>

#include "runtime/tensor/dtype.h"

namespace netlap {

/// The collectives of one library among the ranks of a run. Addresses are the device's, and a call
/// takes its place in the device's queue. All ranks must make the same calls in the same order.
/// Failures throw DeviceError.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// "nccl" or "mpi": the name of the engine that a profile shows.
  virtual std::string name() const = 0;

  /// Gives every rank the same sums. The elements are floats, and `to` does not overlap `from`.
  virtual void all_reduce(const void* from, void* to, int64_t count, DType dtype) = 0;
  virtual void broadcast(void* data, int64_t bytes, int root) = 0;

  /// A failure that the library has met in the background; empty if there is none. May be called
  /// from any thread.
  virtual std::string background_error() { return ""; }

  /// Ends the connection in good order. No recording with its collectives may be left.
  virtual void close() {}
};

}  // namespace netlap
