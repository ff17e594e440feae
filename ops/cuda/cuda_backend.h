#pragma once

#include <memory>

#include "ops/launch/backend.h"

namespace netlap::cuda {

/// Throws a DeviceError that says why the GPU cannot be used.
std::shared_ptr<Backend> open_backend(int ordinal);

}  // namespace netlap::cuda
