#pragma once

#include <vector>

#include "ops/launch/backend.h"

namespace netlap {

/// The environment variables that are set and change speed, and the state of the cache folder.
std::vector<Fact> examine_environment();

}  // namespace netlap
