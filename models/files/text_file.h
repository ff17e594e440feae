#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the readers of labels, manifests and JSON share.
namespace netlap {

/// A text file's content without its byte order mark. Throws an InputError if it is a placeholder
/// (see file_kind.h) or not UTF-8. `name` is for messages.
std::string_view utf8_text(std::string_view bytes, const std::string& name);

/// Without the characters of `junk` at both ends.
std::string_view trimmed(std::string_view text, std::string_view junk = " \t");

/// A field without the blanks and quotes of CSV, inside which a quote is written twice.
std::string unquoted(std::string_view field);

/// The fields of a row as they are written, without the empty ones at its end. Quotes around a
/// field protect a separator, but not a tab: files with tabs leave the quotes in their texts as
/// they are.
std::vector<std::string_view> split_fields(std::string_view row, char separator);

/// Whether a field that `split_fields` found may rather continue a text, as in "tench, Tinca
/// tinca".
bool continues_text(std::string_view field, char separator);

/// The stretch of a row from the start of one of its fields to the end of a later one.
std::string_view spanning(std::string_view first, std::string_view last);

}  // namespace netlap
