#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/execute/kernel.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

enum class DeviceKind : uint8_t { Cpu, Cuda };

/// The arithmetic units that a launch could use; each has its own peak rate.
enum class Math : uint8_t { Fp32, Tf32, Fp16, Int8, Fp8 };

/// Plain data, so that a plan can be made for a device that is not there.
struct DeviceInfo {
  DeviceKind kind = DeviceKind::Cpu;
  std::string name;
  /// Driver and library versions, as "cuDNN 9.19.0, cuBLASLt 13.1.0, ...". Part of cache keys.
  std::string libraries;
  int compute_capability = 0;  ///< 90 for Hopper
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  int64_t cache_bytes = 0;  ///< the last level

  /// Ceilings for the roofline; 0 where unknown.
  double bytes_per_second = 0;
  double fp32_flops = 0;
  double tf32_flops = 0;
  double fp16_flops = 0;

  double peak_flops(Math math) const {
    // Tensor cores do twice as many 8-bit products as 16-bit ones. A CPU's vector holds four times
    // as many bytes as floats.
    if (math >= Math::Int8) return kind == DeviceKind::Cpu ? 4 * fp32_flops : 2 * fp16_flops;
    if (math == Math::Fp16) return fp16_flops;
    return math == Math::Tf32 ? tf32_flops : fp32_flops;
  }
};

struct BoundLaunch {
  Kernel* kernel = nullptr;
  KernelArgs args;
  std::vector<int> after;  ///< earlier launches that must have ended
  std::string label;       ///< begins the message of an error that the kernel throws
};

/// One kernel's run, in seconds from the start of its step.
struct Span {
  int launch = 0;
  std::string kernel;
  double start = 0;
  double end = 0;
};

struct Timeline {
  std::string method;  ///< how it was measured: "CUPTI", "events" or "host clock"
  std::vector<std::vector<Span>> steps;
};

/// A fixed set of launches, ready to be run again and again. On a GPU it is one CUDA Graph.
class Recording {
 public:
  virtual ~Recording() = default;

  /// May return before the work has ended.
  virtual void run() = 0;
  /// Runs `steps` times back to back, waits, and returns the seconds that one took.
  virtual double time(int steps) = 0;
  /// Runs `steps` times and notes when each kernel ran. May slow down all later runs a little.
  virtual Timeline trace(int steps) = 0;
  /// Of the GPU kernels in it. Needs no tracing.
  virtual std::vector<std::string> kernel_names() const { return {}; }
};

/// Memory and one in-order queue of work. Failures throw DeviceError.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual int64_t free_bytes() = 0;

  virtual Memory allocate(int64_t bytes) = 0;
  /// Host memory that the device can reach, and copy from without stalling the host.
  virtual Memory allocate_pinned(int64_t bytes) = 0;

  /// Enqueues a copy between any two addresses, host or device. Ordinary host memory may be
  /// reused on return if it is the source; all else must wait for `synchronize`.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Runs nothing. The kernels must outlive the recording.
  virtual std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) = 0;
};

}  // namespace netlap
