#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>

#include "ops/cuda/driver/library.h"
#include "ops/cuda/libraries/errata.h"
#include "ops/launch/target.h"
#include "runtime/execute/device.h"

struct cudnnContext;
struct cublasLtContext;

namespace netlap::cuda {

/// Throws a DeviceError of the fitting kind that names `what` and the driver's reason.
void check(CUresult result, std::string_view what);

/// Calls a function of the driver, and checks its result.
#define NETLAP_CU(function, ...) \
  ::netlap::cuda::check(NETLAP_IMPORT(driver, function)(__VA_ARGS__), #function)

/// Owns one of the handles that NVIDIA's libraries give out.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// One GPU's primary context, with the one stream that all of netlap's work goes through. It lasts
/// as long as the process, so nothing depends on the order in which things are destroyed.
class Context {
 public:
  /// Throws a DeviceError that says why the GPU cannot be used.
  static Context& of(int ordinal);

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }
  const Installation& installation() const { return installation_; }
  CUdevice device() const { return device_; }
  CUstream stream() const { return stream_; }
  /// Both are bound to the stream, and made on first use. Hold a `Use` while working with them.
  cudnnContext* cudnn();
  cublasLtContext* cublas_lt();

  /// While it lives, the calling thread has the context, its stream and its handles to itself.
  /// Afterwards the thread's current context is what it was before: none, or another such as
  /// PyTorch's on another GPU. It never throws, so destructors can use it.
  class Use {
   public:
    explicit Use(const Context& context);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    std::scoped_lock<std::recursive_mutex> lock_;
    std::optional<CUcontext> displaced_;
  };

  Memory allocate(int64_t bytes) const;
  Memory allocate_pinned(int64_t bytes) const;

 private:
  explicit Context(int ordinal);

  mutable std::recursive_mutex mutex_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  cudnnContext* cudnn_ = nullptr;
  cublasLtContext* cublas_lt_ = nullptr;
  DeviceInfo info_;
  Target target_;
  Installation installation_;
};

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace netlap::cuda
