#include "runtime/base/pattern.h"

#include <regex>

#include "runtime/base/text.h"

namespace netlap {

struct Pattern::Compiled {
  std::regex regex;
};

Pattern::Pattern(std::string text) : text_(std::move(text)) {
  try {
    compiled_ = std::make_shared<Compiled>(Compiled{std::regex(text_)});
  } catch (const std::regex_error& error) {
    fail("\"{}\" is not a regular expression: {}", text_, error.what());
  }
}

std::string Pattern::exactly(const std::vector<std::string>& names) {
  const auto escaped = [](const std::string& name) {
    std::string text;
    for (const char c : name) {
      if (std::string_view(R"(\^$.|?*+()[]{})").find(c) != std::string_view::npos) text += '\\';
      text += c == '\0' ? "\\x00" : std::string(1, c);  // which no command line could hold
    }
    return text;
  };
  return "^(" + join(names, "|", escaped) + ")$";
}

bool Pattern::found_in(const std::string& name) const {
  return std::regex_search(name.substr(0, 1024), compiled_->regex);
}

}  // namespace netlap
