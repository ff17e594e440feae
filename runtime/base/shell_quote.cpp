#include "runtime/base/shell_quote.h"

#include <algorithm>
#include <cctype>

namespace netlap {

std::string shell_quoted(std::string_view word) {
  const bool plain = std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) || std::string_view("/._-=:,+").find(c) != std::string_view::npos;
  });
  if (plain && !word.empty()) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + '\'';
}

}  // namespace netlap
