#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace netlap {

constexpr int64_t kNoUpperLimit = std::numeric_limits<int64_t>::max();

/// One value of an option, as the user wrote it. Each conversion throws an InputError that names
/// the option if the text does not fit.
struct OptionValue {
  std::string name;  ///< of the option, without dashes
  std::string text;

  int64_t integer(int64_t least = 0, int64_t most = kNoUpperLimit) const;
  /// Finite and at least `least`.
  double number(double least = 0) const;
  /// "1048576", "512MiB", "2G". K, M, G and T are powers of 1024.
  int64_t bytes() const;
  /// The position of the text among `words`.
  size_t one_of(const std::vector<std::string_view>& words) const;
  /// "on" or "off".
  bool is_on() const { return one_of({"on", "off"}) == 0; }
};

/// `what` begins the error message if `text` is not a whole number in the range.
int64_t parse_integer(std::string_view text, std::string_view what, int64_t least = 0,
                      int64_t most = kNoUpperLimit);

}  // namespace netlap
