#pragma once

#include <string>

#include "runtime/execute/program.h"

namespace netlap {

/// `; Conv "stem" writes the most, 4.00 GiB`, to end the message that a program does not
/// fit. Empty for a tuner's trial, whose launch has no name.
std::string blame_for_memory(const Program& program);

}  // namespace netlap
