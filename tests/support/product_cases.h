#pragma once

#include "tests/support/cases.h"

namespace netlap::test {

/// Each has a node "product" with few channels, and at most one launch of other work after it.
std::vector<Case> narrow_cases();

/// The same with many more columns than depth.
std::vector<Case> expanding_cases();

/// The same with convolutions of several taps, for the kernel that keeps their weights.
std::vector<Case> halo_cases();

/// The same with products that fill tiles of 256 columns.
std::vector<Case> wide_cases();

/// The same with few tiles, each at least 32 K tiles deep.
std::vector<Case> split_cases();

/// Each has pointwise work before its node "product", and at most one launch of other work after.
std::vector<Case> prologue_cases();

}  // namespace netlap::test
