#pragma once

#include <memory>

#include "ops/launch/backend.h"

namespace netlap::test {

/// An emulated GPU whose memory and queue behave as a real card's do. The host crashes if it
/// touches the device's memory, and no work is done until the host waits for it.
std::shared_ptr<Backend> with_discrete_memory(std::shared_ptr<Backend> emulated);

}  // namespace netlap::test
