#pragma once

#include <vector>

#include "ops/launch/backend.h"

namespace netlap::cuda {

class Context;

/// See Backend::diagnose.
std::vector<Fact> diagnose(Context& context);

}  // namespace netlap::cuda
