#pragma once

#include <memory>

#include "runtime/execute/device.h"

namespace netlap::cuda {

class Context;

std::unique_ptr<Device> make_device(Context& context);

}  // namespace netlap::cuda
