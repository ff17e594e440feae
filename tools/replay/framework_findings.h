#pragma once

#include <vector>

#include "tools/profile/record.h"
#include "tools/replay/capture.h"

namespace netlap::replay {

/// What slowed the framework down, each with the PyTorch setting that fixes it, the costliest
/// first. A finding's `op` is the module that lost most.
std::vector<Finding> framework_findings(const FrameworkRun& run);

}  // namespace netlap::replay
