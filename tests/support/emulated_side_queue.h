#pragma once

#include <memory>

#include "ops/launch/backend.h"

namespace netlap::test {

/// An emulated GPU that has side queues. They do no work until the host waits for them, and run the
/// very text of our resampling kernel. libjpeg stands in for nvJPEG. No step may run beside that
/// kernel, since the emulation runs one kernel at a time.
std::shared_ptr<Backend> with_side_queues(std::shared_ptr<Backend> emulated);

}  // namespace netlap::test
