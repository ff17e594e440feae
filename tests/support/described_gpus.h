#pragma once

#include <vector>

#include "ops/launch/target.h"

namespace netlap::test {

/// One card of each supported architecture, from its data sheet.
std::vector<DeviceInfo> described_gpus();
/// The one with that compute capability; 90 gives an H100.
DeviceInfo described_gpu(int compute_capability);
inline Target h100() { return Target::of(described_gpu(90)); }

}  // namespace netlap::test
