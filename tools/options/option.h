#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/options/option_value.h"

namespace netlap {

struct RunOptions;

/// The declaration of a command-line option, which may be a Python keyword argument too.
struct Option {
  enum class Kind : uint8_t {
    Plain,
    /// Every value counts. For the other kinds, only the last does.
    Repeated,
    /// A file that the command writes. It is checked before the command starts. "-" means stdout,
    /// which then carries nothing else.
    Output,
  };
  using Setter = void (*)(RunOptions&, const OptionValue&);

  std::string name;  ///< without dashes
  /// What the help calls its value; empty for a flag. The shell completes lower-case words between
  /// "|", and paths for FILE, PATH and DIR.
  std::string value;
  std::string help;
  Kind kind = Kind::Plain;
  char letter = 0;
  Setter set = nullptr;  ///< stores its value in RunOptions; null if a command reads it itself

  bool is_flag() const { return value.empty(); }
};

/// An option that is stored in RunOptions.
inline Option run_option(const char* name, const char* value, std::string help, Option::Setter set,
                         Option::Kind kind = Option::Kind::Plain) {
  return {.name = name, .value = value, .help = std::move(help), .kind = kind, .set = set};
}

struct OptionGroup {
  std::string title;
  std::vector<Option> options;
};

/// The values that were given for each option, by its name. A flag's value is "true".
using GivenValues = std::map<std::string, std::vector<std::string>>;

}  // namespace netlap
