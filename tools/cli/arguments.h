#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/options/option.h"

namespace netlap {

/// A parsed command line. Its accessors convert as OptionValue does, and return `fallback` for an
/// option that is not given. Where an option is repeated, the last value counts, except in `texts`.
struct Arguments {
  std::vector<std::string> operands;
  GivenValues options;             ///< by long name
  std::vector<std::string> words;  ///< as they were given, from the command's name on

  bool has(const std::string& name) const { return options.contains(name); }
  std::string text(const std::string& name, const std::string& fallback = "") const;
  std::vector<std::string> texts(const std::string& name) const;
  int64_t integer(const std::string& name, int64_t fallback, int64_t least = 0,
                  int64_t most = kNoUpperLimit) const;
  double number(const std::string& name, double fallback, double least = 0) const;

  /// A copy in which the option has just this value.
  Arguments with(const std::string& name, const std::string& value) const;
};

/// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace netlap
