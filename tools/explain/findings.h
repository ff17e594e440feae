#pragma once

#include <vector>

#include "tools/profile/record.h"

namespace netlap {

/// The costliest problems of a step, largest saving first, each with its cause and remedy. An op
/// belongs to at most one finding, and a healthy step has none.
std::vector<Finding> find_problems(const ProfileRecord& record);

}  // namespace netlap
