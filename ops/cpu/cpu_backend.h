#pragma once

#include "ops/launch/backend.h"
#include "runtime/execute/host_device.h"

namespace netlap::cpu {

/// The CPU's engines for a call, the best first. Their kernels work on host addresses.
std::vector<Engine> engines(const Call& call);

class CpuBackend final : public Backend {
 public:
  Device& device() override { return device_; }
  std::vector<Engine> engines(const Call& call) override { return cpu::engines(call); }

 private:
  HostDevice device_;
};

}  // namespace netlap::cpu
