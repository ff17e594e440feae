#pragma once

#include <string>
#include <vector>

#include "tools/cli/command.h"

namespace netlap {

/// `words` starts with the command's name. Throws an InputError for an option that the command
/// does not take, or that lacks its value.
Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);

}  // namespace netlap
