#pragma once

#include "ops/cuda/driver/context.h"

namespace netlap::cuda {

/// A stream beside the context's own. It never takes the context's lock, which the thread that runs
/// a step holds while it waits for the step.
class SideStream {
 public:
  explicit SideStream(const Context& context);
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream();

  /// While it lives, the context is the calling thread's current one. It never throws.
  class Use {
   public:
    explicit Use(CUcontext context);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();
  };

  CUcontext context() const { return context_; }
  CUstream get() const { return stream_; }
  /// Sleeps until the stream is idle. The driver's own wait would spin, on a core that could
  /// decode.
  void synchronize() const;

 private:
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent idle_ = nullptr;
};

}  // namespace netlap::cuda
