#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/execute/program.h"
#include "runtime/execute/residents.h"

namespace netlap {

/// Device memory for activations and workspaces. Programs that never run at the same time, and
/// whose inputs are set before each run, may share one.
struct Arena {
  Memory memory;
  int64_t bytes = 0;
};

/// A program with its memory, recorded and ready to run. A step allocates nothing.
class Executable {
 public:
  /// Uses `arena` if it is large enough, and else one of its own.
  Executable(Program program, Residents& residents, Arena arena = {});

  const Program& program() const { return program_; }
  Device& device() const { return *device_; }
  const Arena& arena() const { return arena_; }
  Recording& recording() { return *recording_; }
  const std::vector<BoundLaunch>& launches() const { return launches_; }

  /// The device address of an operand's element zero.
  std::byte* address(const Operand& operand) const;

  /// Enqueues the upload of an input. Throws if its type is not the port's.
  void set_input(size_t index, const Tensor& value);
  /// Enqueues one step.
  void start() { recording_->run(); }
  /// Waits for the device. Throws an InputError that names the op if a kernel met bad data.
  void finish();
  /// Waits for the device and downloads an output.
  Tensor output(size_t index) const;

  /// All of the above, in order.
  std::vector<Tensor> run(std::span<const Tensor> inputs);

 private:
  std::span<Fault> faults() const;

  Program program_;
  Device* device_;
  Arena arena_;
  std::vector<Memory> buffers_;
  Memory faults_;
  std::vector<BoundLaunch> launches_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace netlap
