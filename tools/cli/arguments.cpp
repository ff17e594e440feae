#include "tools/cli/arguments.h"

namespace netlap {

std::string Arguments::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? options.at(name).back() : fallback;
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return has(name) ? options.at(name) : std::vector<std::string>{};
}

int64_t Arguments::integer(const std::string& name, int64_t fallback, int64_t least,
                           int64_t most) const {
  return has(name) ? OptionValue{name, text(name)}.integer(least, most) : fallback;
}

double Arguments::number(const std::string& name, double fallback, double least) const {
  return has(name) ? OptionValue{name, text(name)}.number(least) : fallback;
}

Arguments Arguments::with(const std::string& name, const std::string& value) const {
  Arguments changed = *this;
  changed.options[name] = {value};
  return changed;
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
