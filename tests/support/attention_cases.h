#pragma once

#include "tests/support/cases.h"

namespace netlap::test {

/// Attention and its gradient on the node "attention", over slices of one projection. Those named
/// "many..." give each block of a real GPU several pieces of work.
std::vector<Case> attention_cases();

}  // namespace netlap::test
