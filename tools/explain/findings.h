#pragma once

#include <vector>

#include "tools/profile/record.h"

namespace netlap {

/// The few things that cost a step most, largest saving first, each with its cause and remedy.
/// Each op counts towards one at most, and a healthy step has none.
std::vector<Finding> find_problems(const ProfileRecord& record);

}  // namespace netlap
