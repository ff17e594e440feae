#include "tests/support/discrete_memory.h"

#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "runtime/base/text.h"

namespace netlap::test {
namespace {

class DiscreteDevice final : public Device {
 public:
  explicit DiscreteDevice(Device& inner) : inner_(inner) {
    void* pages =
        mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) fail_device("there is no address space for the device's memory");
    base_ = static_cast<std::byte*>(pages);
  }
  DiscreteDevice(const DiscreteDevice&) = delete;
  DiscreteDevice& operator=(const DiscreteDevice&) = delete;
  ~DiscreteDevice() override { munmap(base_, kBytes); }

  const DeviceInfo& info() const override { return inner_.info(); }
  int64_t free_bytes() override { return kBytes - used_; }
  Memory allocate_pinned(int64_t bytes) override { return inner_.allocate_pinned(bytes); }

  /// Freeing waits for the queue, as CUDA's does. No address is used twice.
  Memory allocate(int64_t bytes) override {
    const int64_t rounded = round_up(bytes + 1, kAlignment);
    if (rounded > free_bytes()) fail_device<OutOfMemory>("the emulated device is full");
    std::byte* block = base_ + std::exchange(used_, used_ + rounded);
    fill(block, 0xff, rounded);
    return {block, [this](std::byte* /*block*/) { synchronize(); }};
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const auto* source = static_cast<const std::byte*>(from);
    if (source >= base_ && source < base_ + kBytes) {
      enqueue([=] { std::memcpy(to, from, bytes); });
    } else {
      enqueue([to, staged = std::vector(source, source + bytes)] {
        std::memcpy(to, staged.data(), staged.size());
      });
    }
  }

  void fill(void* to, uint8_t byte, int64_t bytes) override {
    enqueue([=] { std::memset(to, byte, bytes); });
  }

  void synchronize() override {
    const std::vector<std::function<void()>> due = std::exchange(queue_, {});
    mprotect(base_, used_, PROT_READ | PROT_WRITE);
    for (const auto& work : due) work();
    mprotect(base_, used_, PROT_NONE);
  }

  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override;

  void enqueue(std::function<void()> work) { queue_.push_back(std::move(work)); }
  void run_now(std::function<void()> work) {
    enqueue(std::move(work));
    synchronize();
  }

 private:
  static constexpr int64_t kBytes = int64_t{4} << 30;
  static constexpr int64_t kAlignment = 512;

  Device& inner_;
  std::byte* base_ = nullptr;
  int64_t used_ = 0;
  std::vector<std::function<void()>> queue_;
};

class QueuedRecording final : public Recording {
 public:
  QueuedRecording(DiscreteDevice& device, std::unique_ptr<Recording> inner)
      : device_(device), inner_(std::move(inner)) {}
  QueuedRecording(const QueuedRecording&) = delete;
  QueuedRecording& operator=(const QueuedRecording&) = delete;
  ~QueuedRecording() override { device_.synchronize(); }

  void run() override {
    device_.enqueue([this] { inner_->run(); });
  }

  double time(int steps) override {
    double seconds = 0;
    device_.run_now([&] { seconds = inner_->time(steps); });
    return seconds;
  }

  Timeline trace(int steps) override {
    Timeline timeline;
    device_.run_now([&] { timeline = inner_->trace(steps); });
    return timeline;
  }

 private:
  DiscreteDevice& device_;
  std::unique_ptr<Recording> inner_;
};

std::unique_ptr<Recording> DiscreteDevice::record(std::vector<BoundLaunch> launches) {
  return std::make_unique<QueuedRecording>(*this, inner_.record(std::move(launches)));
}

/// The CPU's kernels that stand in for the libraries read their weights while they prepare.
class DiscreteKernel final : public Kernel {
 public:
  DiscreteKernel(DiscreteDevice& device, std::shared_ptr<Kernel> inner)
      : device_(device), inner_(std::move(inner)) {}

  int64_t workspace_bytes() const override { return inner_->workspace_bytes(); }
  void prepare(const KernelArgs& args) override {
    device_.run_now([&] { inner_->prepare(args); });
  }
  void launch(const KernelArgs& args) override { inner_->launch(args); }

 private:
  DiscreteDevice& device_;
  std::shared_ptr<Kernel> inner_;
};

class DiscreteBackend final : public Backend {
 public:
  explicit DiscreteBackend(std::shared_ptr<Backend> inner)
      : inner_(std::move(inner)), device_(inner_->device()) {}

  Device& device() override { return device_; }

  std::vector<Engine> engines(const Call& call) override {
    std::vector<Engine> engines = inner_->engines(call);
    for (Engine& engine : engines) {
      engine.instantiate = [this, instantiate = engine.instantiate] {
        return std::make_shared<DiscreteKernel>(device_, instantiate());
      };
    }
    return engines;
  }

 private:
  std::shared_ptr<Backend> inner_;
  DiscreteDevice device_;
};

}  // namespace

std::shared_ptr<Backend> with_discrete_memory(std::shared_ptr<Backend> emulated) {
  return std::make_shared<DiscreteBackend>(std::move(emulated));
}

}  // namespace netlap::test
