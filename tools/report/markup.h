#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace netlap {

/// A piece of HTML or SVG. Every string that becomes one is escaped on the way, so a name from a
/// model can only ever be text.
class Markup {
 public:
  using Attributes = std::vector<std::pair<const char*, std::string>>;

  Markup() = default;
  Markup(std::string_view text);
  Markup(const std::string& text) : Markup(std::string_view(text)) {}
  Markup(const char* text) : Markup(std::string_view(text)) {}

  /// For the page's own style and script. Takes only what is known at compile time.
  struct Literal {
    consteval Literal(const char* source) : text(source) {}
    const char* text;
  };
  static Markup verbatim(Literal source);

  /// Attribute values are escaped too.
  static Markup element(const char* tag, const Attributes& attributes, const Markup& content = {});

  Markup& operator+=(const Markup& more);
  friend Markup operator+(Markup left, const Markup& right) { return std::move(left += right); }

  const std::string& source() const { return source_; }

 private:
  std::string source_;
};

}  // namespace netlap
