#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace netlap {

/// A parsed command line. A value that does not fit throws an InputError that names its option.
/// Where an option is repeated, the last value counts, except in `texts`.
struct Arguments {
  static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>> options;  ///< by long name

  bool has(const std::string& name) const { return options.contains(name); }
  std::string text(const std::string& name, const std::string& fallback = "") const;
  std::vector<std::string> texts(const std::string& name) const;
  int64_t integer(const std::string& name, int64_t fallback, int64_t least = 0,
                  int64_t most = kLargest) const;
  /// Finite and at least `least`.
  double number(const std::string& name, double fallback, double least = 0) const;
  /// "1048576", "512MiB", "2G". K, M and G are powers of 1024.
  int64_t bytes(const std::string& name, int64_t fallback) const;
  /// The position of the value among `words`; 0 if the option is not given.
  size_t one_of(const std::string& name, const std::vector<std::string_view>& words) const;
  /// "on" or "off".
  bool is_on(const std::string& name, bool fallback) const;

  /// A copy in which the option has just this value.
  Arguments with(const std::string& name, const std::string& value) const;
};

/// `what` begins the message if `text` is not a whole number in the range.
int64_t parse_integer(std::string_view text, std::string_view what, int64_t least = 0,
                      int64_t most = Arguments::kLargest);

/// The pieces between separators, empty ones included.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace netlap
