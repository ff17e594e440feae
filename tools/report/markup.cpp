#include "tools/report/markup.h"

#include "runtime/base/text.h"
#include "tools/report/terminal_text.h"

namespace netlap {

Markup::Markup(std::string_view text) {
  for (const char c : printable(text)) {
    switch (c) {
      case '&': source_ += "&amp;"; break;
      case '<': source_ += "&lt;"; break;
      case '>': source_ += "&gt;"; break;
      case '"': source_ += "&quot;"; break;
      default: source_ += c;
    }
  }
  // These are valid UTF-8 but illegal in XML, where one would make a whole SVG file unreadable.
  for (const char* banned : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = 0; (at = source_.find(banned, at)) != std::string::npos;) {
      source_.replace(at, 3, "\uFFFD");
    }
  }
}

Markup Markup::verbatim(Literal source) {
  Markup markup;
  markup.source_ = source.text;
  return markup;
}

Markup Markup::element(const char* tag, const Attributes& attributes, const Markup& content) {
  Markup markup;
  markup.source_ = fmt::format("<{}", tag);
  for (const auto& [name, value] : attributes) {
    markup.source_ += fmt::format(" {}=\"{}\"", name, Markup(value).source_);
  }
  markup.source_ += fmt::format(">{}</{}>", content.source_, tag);
  return markup;
}

Markup& Markup::operator+=(const Markup& more) {
  source_ += more.source_;
  return *this;
}

}  // namespace netlap
