#pragma once

#include <string>

#include "tools/profile/record.h"

namespace netlap {

/// "f16[8,64,56,56] nhwc * [64,64,3,3] -> [8,64,56,56]": an op's operands in few columns.
std::string short_shapes(const OpRecord& op);

}  // namespace netlap
