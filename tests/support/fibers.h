#pragma once

#include <functional>

#include "tests/support/cuda_shim.h"

namespace netlap::test {

/// Runs `thread` as a fiber for each thread of the cluster that starts at `emulation.block`. They
/// take turns at their barriers. Throws if they all wait for each other.
void run_cluster(Emulation& emulation, const std::function<void()>& thread);

}  // namespace netlap::test
