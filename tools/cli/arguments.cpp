#include "tools/cli/arguments.h"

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

std::string Arguments::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? options.at(name).back() : fallback;
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return has(name) ? options.at(name) : std::vector<std::string>{};
}

int64_t Arguments::integer(const std::string& name, int64_t fallback, int64_t least,
                           int64_t most) const {
  return has(name) ? parse_integer(text(name), "--" + name, least, most) : fallback;
}

double Arguments::number(const std::string& name, double fallback, double least) const {
  if (!has(name)) return fallback;
  std::string_view rest = options.at(name).back();
  const double value = take_number(rest);
  if (!rest.empty() || !std::isfinite(value) || value < least) {
    fail("--{}: expected a number of at least {}, found \"{}\"", name, least, text(name));
  }
  return value;
}

int64_t Arguments::bytes(const std::string& name, int64_t fallback) const {
  if (!has(name)) return fallback;
  std::string_view unit = options.at(name).back();
  double value = take_number(unit);
  const size_t power = std::string_view("KMGT").find(
      static_cast<char>(unit.empty() ? 0 : std::toupper(static_cast<unsigned char>(unit[0]))));
  if (power != std::string_view::npos) {
    value *= std::pow(1024.0, power + 1);
    unit.remove_prefix(1);
  }
  if (!(unit.empty() || unit == "B" || unit == "iB") || !(value >= 0 && value < 0x1p62)) {
    fail("--{}: expected a size such as 1048576 or 512MiB, found \"{}\"", name, text(name));
  }
  return static_cast<int64_t>(value);
}

size_t Arguments::one_of(const std::string& name,
                         const std::vector<std::string_view>& words) const {
  if (!has(name)) return 0;
  const auto found = std::ranges::find(words, text(name));
  if (found == words.end()) {
    fail("--{}: expected one of {}; found \"{}\"", name, join(words, ", "), text(name));
  }
  return found - words.begin();
}

bool Arguments::is_on(const std::string& name, bool fallback) const {
  return has(name) ? one_of(name, {"on", "off"}) == 0 : fallback;
}

Arguments Arguments::with(const std::string& name, const std::string& value) const {
  Arguments changed = *this;
  changed.options[name] = {value};
  return changed;
}

int64_t parse_integer(std::string_view text, std::string_view what, int64_t least, int64_t most) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    fail("{}: expected a whole number {}, found \"{}\"", what,
         most == Arguments::kLargest ? fmt::format("of at least {}", least)
                                     : fmt::format("from {} to {}", least, most),
         text);
  }
  return value;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char c : text) {
    if (c == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += c;
    }
  }
  return pieces;
}

}  // namespace netlap
