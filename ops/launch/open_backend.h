#pragma once

#include <memory>
#include <string_view>

#include "ops/launch/backend.h"

namespace netlap {

/// `device` is "cpu", "cuda", "cuda:N" or "auto". "auto" takes the first GPU if it can, and else
/// the CPU, with a notice that says why. Throws DeviceError if a GPU was asked for and cannot be
/// had.
std::shared_ptr<Backend> open_backend(std::string_view device);

}  // namespace netlap
