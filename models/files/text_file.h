#pragma once

#include <string>
#include <string_view>

// What the readers of labels, manifests and JSON share.
namespace netlap {

/// A text file's content without its byte order mark. Throws an InputError if it is a placeholder
/// (see file_kind.h) or not UTF-8. `name` is for messages.
std::string_view utf8_text(std::string_view bytes, const std::string& name);

/// Without the characters of `junk` at both ends.
std::string_view trimmed(std::string_view text, std::string_view junk = " \t");

/// A field without the blanks and quotes of CSV, inside which a quote is written twice.
std::string unquoted(std::string_view field);

}  // namespace netlap
