#pragma once

#include <string>

#include "tools/record.h"

namespace netlap {

/// The step's time and memory, totals by kind, the slowest ops or all of them, and the findings,
/// as text for the terminal.
std::string render_profile(const ProfileRecord& record, bool all_ops);

/// "f16[8,64,56,56] nhwc * [64,64,3,3] -> [8,64,56,56]": an op's operands in few columns.
std::string short_shapes(const OpRecord& op);

}  // namespace netlap
