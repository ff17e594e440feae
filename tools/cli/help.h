#pragma once

#include <string>
#include <vector>

#include "tools/cli/command.h"

namespace netlap {

/// The command's own groups, then the options that every command takes. No name comes twice.
std::vector<OptionGroup> groups_of(const Command& command);
/// The same in one list.
std::vector<Option> options_of(const Command& command);

std::string program_help(const std::vector<Command>& commands);
std::string command_help(const Command& command);
std::string version_line();

}  // namespace netlap
