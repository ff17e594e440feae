#pragma once

#include <memory>

#include "runtime/execute/device.h"

namespace netlap::cuda {

class Context;

std::unique_ptr<Device> make_device(Context& context);
/// Of a device that `make_device` made.
Context& context_of(Device& device);

}  // namespace netlap::cuda
