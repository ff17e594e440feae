#pragma once

#include <vector>

#include "tests/support/cases.h"

namespace netlap::test {

/// Each has a depthwise or small-group convolution, or a gradient of one, named "conv".
std::vector<Case> depthwise_cases();

/// The same, followed by work that the convolution's kernel can take in.
std::vector<Case> depthwise_chain_cases();

}  // namespace netlap::test
