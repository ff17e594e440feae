#include "ops/cuda/driver/cuda_device.h"

#include <algorithm>

#include "ops/cuda/driver/graph_recording.h"

namespace netlap::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Context& context) : context_(context) {}

  Context& context() const { return context_; }
  const DeviceInfo& info() const override { return context_.info(); }

  int64_t free_bytes() override {
    const Context::Use use(context_);
    size_t free = 0;
    size_t total = 0;
    NETLAP_CU(cuMemGetInfo, &free, &total);
    return static_cast<int64_t>(free);
  }

  Memory allocate(int64_t bytes) override { return context_.allocate(bytes); }

  // Pinning takes milliseconds, and every program that the tuner tries needs a few bytes.
  Memory allocate_pinned(int64_t bytes) override {
    constexpr int64_t kPage = 4096;
    if (bytes > kPage) return context_.allocate_pinned(bytes);
    const auto idle = std::ranges::find(pages_, 1, &Memory::use_count);
    return idle != pages_.end() ? *idle : pages_.emplace_back(context_.allocate_pinned(kPage));
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const Context::Use use(context_);
    NETLAP_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, context_.stream());
  }

  void fill(void* to, uint8_t byte, int64_t bytes) override {
    const Context::Use use(context_);
    NETLAP_CU(cuMemsetD8Async, device_pointer(to), byte, bytes, context_.stream());
  }

  void synchronize() override {
    const Context::Use use(context_);
    NETLAP_CU(cuStreamSynchronize, context_.stream());
  }

  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override {
    return record_graph(context_, std::move(launches));
  }

 private:
  Context& context_;
  std::vector<Memory> pages_;
};

}  // namespace

std::unique_ptr<Device> make_device(Context& context) {
  return std::make_unique<CudaDevice>(context);
}

Context& context_of(Device& device) { return dynamic_cast<CudaDevice&>(device).context(); }

}  // namespace netlap::cuda
