#pragma once

#include "tests/support/cases.h"

namespace netlap::test {

/// Each has a node "product" with few channels, and at most one launch of other work after it.
std::vector<Case> narrow_cases();

}  // namespace netlap::test
