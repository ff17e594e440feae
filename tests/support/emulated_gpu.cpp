#include "tests/support/emulated_gpu.h"

#include <algorithm>
#include <random>

#include "ops/cpu/cpu_backend.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "tests/support/host_kernels.h"

namespace netlap::test {
namespace {

class ShuffledRecording final : public Recording {
 public:
  explicit ShuffledRecording(std::vector<BoundLaunch> launches)
      : launches_(std::move(launches)), listed_(HostDevice().record(launches_)) {}

  void run() override {
    std::vector<std::vector<int>> followers(launches_.size());
    std::vector<size_t> waits;
    std::vector<int> ready;
    for (int i = 0; i < std::ssize(launches_); ++i) {
      for (const int earlier : launches_[i].after) followers[earlier].push_back(i);
      waits.push_back(launches_[i].after.size());
      if (waits.back() == 0) ready.push_back(i);
    }
    while (!ready.empty()) {
      std::swap(ready[random_() % ready.size()], ready.back());
      const int next = ready.back();
      ready.pop_back();
      launches_[next].kernel->launch(launches_[next].args);
      for (const int follower : followers[next]) {
        if (--waits[follower] == 0) ready.push_back(follower);
      }
    }
  }

  double time(int steps) override { return listed_->time(steps); }
  Timeline trace(int steps) override { return listed_->trace(steps); }

 private:
  std::vector<BoundLaunch> launches_;
  std::unique_ptr<Recording> listed_;
  std::mt19937 random_{7};  // NOLINT(bugprone-random-generator-seed): failures must repeat
};

class EmulatedDevice final : public HostDevice {
 public:
  using HostDevice::HostDevice;

  Memory allocate(int64_t bytes) override {
    Memory memory = HostDevice::allocate(bytes);
    fill(memory.get(), 0xff, bytes);
    return memory;
  }

  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override {
    return std::make_unique<ShuffledRecording>(std::move(launches));
  }
};

class EmulatedBackend final : public Backend {
 public:
  explicit EmulatedBackend(DeviceInfo info) : device_(std::move(info)) {}

  Device& device() override { return device_; }

  /// The CPU's kernels stand in for NVIDIA's libraries, and for what cannot be emulated.
  std::vector<Engine> engines(const Call& call) override {
    std::vector<Engine> engines;
    if ((ConvProblem::of(call) || call.op.as<MatMul>()) && call.math() < Math::Int8) {
      engines = {{"library", cpu::engines(call).front().instantiate}};
    }
    for (const cuda::OwnKernel& own : cuda::own_kernels(call, target())) {
      if (own.emulatable) engines.push_back(host_engine(own, call));
    }
    // The plain kernel stands in for cuDNN's fused attention, whose limits it shares.
    if ((call.op.as<Attention>() || call.op.as<AttentionGrad>()) && !engines.empty()) {
      engines.insert(engines.begin(), {"library", engines.back().instantiate});
    }
    return engines.empty() ? cpu::engines(call) : engines;
  }

 private:
  EmulatedDevice device_;
};

}  // namespace

std::shared_ptr<Backend> emulated_gpu(int compute_capability) {
  return emulated_gpu(described_gpu(compute_capability));
}

std::shared_ptr<Backend> emulated_gpu(const DeviceInfo& card) {
  return std::make_shared<EmulatedBackend>(card);
}

}  // namespace netlap::test
