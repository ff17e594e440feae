#pragma once

#include <memory>

#include "ops/launch/backend.h"
#include "tests/support/described_gpus.h"

namespace netlap::test {

/// One of `described_gpus`, by default an H100, as far as planning can tell, on the CPU, with our
/// GPU kernels compiled as host code. Each run takes the launches in another order that their edges
/// allow, and fresh memory is poisoned.
std::shared_ptr<Backend> emulated_gpu(int compute_capability = 90);
std::shared_ptr<Backend> emulated_gpu(const DeviceInfo& card);

}  // namespace netlap::test
