#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/arguments.h"

namespace netlap {

/// The program's exit status. Commands throw an InputError or a DeviceError for the last two,
/// unless they have reported bad input themselves and gone on.
enum class Status : uint8_t { Done = 0, CheckFailed = 1, BadInput = 2, DeviceFailed = 3 };

/// tools/commands/NAME.cpp defines `Command NAME_command()`, and the build lists it. Every command
/// also takes --help and --threads.
struct Command {
  std::string name;
  std::string summary;   ///< one line, without a full stop
  std::string operands;  ///< as the usage line shows them: "MODEL", "DIR..."
  size_t least_operands = 0;
  size_t most_operands = 0;
  std::vector<std::string> examples;  ///< whole command lines
  std::vector<OptionGroup> groups;
  Status (*run)(const Arguments&) = nullptr;
};

/// In alphabetical order.
std::vector<Command> all_commands();

/// The whole program. `words` starts after the program's name. Never throws.
int run_program(const std::vector<std::string>& words);

}  // namespace netlap
