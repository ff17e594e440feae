#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"

namespace netlap {

/// Whether the median is so far above the fastest step that something else must have interfered.
bool is_disturbed(const StepTime& step);

/// Sentences that say why a profile's times cannot be trusted. Empty if they can.
std::vector<std::string> warnings_of(const ProfileRecord& record);

}  // namespace netlap
