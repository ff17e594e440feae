#pragma once

#include "tools/cli/ranks.h"
#include "tools/profile/record.h"

namespace netlap {

/// Profiles a training step with its collectives. Every rank runs each step that is timed. With one
/// rank, copies stand in for the collectives.
ProfileRecord profile_with_collectives(const Arguments& arguments, const Rank& rank);

}  // namespace netlap
