#pragma once

#include <cstdint>
#include <vector>

namespace netlap {

/// What a kernel found wrong with its data. Kernels cannot throw on a GPU, so all of them store
/// one of these, stay within their buffers, and go on.
enum class Fault : uint32_t { None, IndexOutOfRange, DivisionByZero, HostKernelFailed };

/// Device addresses for one launch. Each operand's points at its element [0, ..., 0].
struct KernelArgs {
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  void* workspace = nullptr;
  Fault* fault = nullptr;  ///< both the host and the device can reach it
};

/// One engine, ready for one launch of one program.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Scratch memory that `launch` needs. Its content does not last between launches.
  virtual int64_t workspace_bytes() const { return 0; }

  /// Called before the first launch with these addresses, when constant operands hold their data.
  virtual void prepare(const KernelArgs& /*args*/) {}

  /// Runs, or on a GPU enqueues, the work. Never allocates device memory, compiles or tunes.
  virtual void launch(const KernelArgs& args) = 0;
};

}  // namespace netlap
