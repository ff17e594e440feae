#include "tools/options/option_value.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Removes a number from the front of `text`. NaN if there is none.
double take_number(std::string_view& text) {
  double value = std::numeric_limits<double>::quiet_NaN();
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), value).ptr -
                     text.data());
  return value;
}

}  // namespace

int64_t OptionValue::integer(int64_t least, int64_t most) const {
  return parse_integer(text, "--" + name, least, most);
}

double OptionValue::number(double least) const {
  std::string_view rest = text;
  const double value = take_number(rest);
  if (!rest.empty() || !std::isfinite(value) || value < least) {
    fail("--{}: expected a number of at least {}, found \"{}\"", name, least, text);
  }
  return value;
}

int64_t OptionValue::bytes() const {
  std::string_view unit = text;
  double value = take_number(unit);
  const size_t power = std::string_view("KMGT").find(
      static_cast<char>(unit.empty() ? 0 : std::toupper(static_cast<unsigned char>(unit[0]))));
  if (power != std::string_view::npos) {
    value *= std::pow(1024.0, power + 1);
    unit.remove_prefix(1);
  }
  if (!(unit.empty() || unit == "B" || unit == "iB") || !(value >= 0 && value < 0x1p62)) {
    fail("--{}: expected a size such as 1048576 or 512MiB, found \"{}\"", name, text);
  }
  return static_cast<int64_t>(value);
}

size_t OptionValue::one_of(const std::vector<std::string_view>& words) const {
  const auto found = std::ranges::find(words, text);
  if (found == words.end()) {
    fail("--{}: expected one of {}; found \"{}\"", name, join(words, ", "), text);
  }
  return found - words.begin();
}

int64_t parse_integer(std::string_view text, std::string_view what, int64_t least, int64_t most) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    fail("{}: expected a whole number {}, found \"{}\"", what,
         most == kNoUpperLimit ? fmt::format("of at least {}", least)
                               : fmt::format("from {} to {}", least, most),
         text);
  }
  return value;
}

}  // namespace netlap
