#pragma once

#include "runtime/execute/device.h"

namespace netlap {

/// The CPU. All work is done by the time a call returns.
class HostDevice : public Device {
 public:
  HostDevice();
  /// Host memory and host kernels under another device's description, for tests of its plans.
  explicit HostDevice(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  int64_t free_bytes() override;
  Memory allocate(int64_t bytes) override { return allocate_host_memory(bytes); }
  Memory allocate_pinned(int64_t bytes) override { return allocate_host_memory(bytes); }
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, uint8_t byte, int64_t bytes) override;
  void synchronize() override {}
  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override;

 private:
  DeviceInfo info_;
};

}  // namespace netlap
