#pragma once

#include <string>

#include "ops/launch/target.h"

namespace netlap::cuda {

/// "13.0".
std::string nvrtc_version();

/// Machine code for a target, from the disk cache if it is there. Needs no GPU, and may
/// be called from several threads. Throws a DeviceError with the compiler's messages.
std::string compile_to_cubin(const std::string& source, const Target& target);

}  // namespace netlap::cuda
