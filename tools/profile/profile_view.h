#pragma once

#include <string>

#include "tools/profile/record.h"

namespace netlap {

/// The step's time and memory, totals by kind, the slowest ops or all of them, and the findings,
/// as text for the terminal.
std::string render_profile(const ProfileRecord& record, bool all_ops);

}  // namespace netlap
