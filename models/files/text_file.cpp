#include "models/files/text_file.h"

#include <iconv.h>

#include <algorithm>

#include "models/files/file_kind.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// How many bytes at the start are UTF-8.
size_t valid_length(std::string_view bytes) {
  std::string copy(bytes);
  std::string converted(bytes.size(), '\0');
  char* from = copy.data();
  char* to = converted.data();
  size_t left = copy.size();
  size_t room = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-8");
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  return bytes.size() - left;
}

/// Just after the closing quote if `row` starts with a quoted field, and else 0.
size_t quoted_length(std::string_view row) {
  size_t at = row.find_first_not_of(' ');
  if (at == std::string_view::npos || row[at] != '"') return 0;
  do {
    at = row.find('"', at + 1);
    if (at == std::string_view::npos) return 0;
  } while (row.substr(++at).starts_with('"'));
  return at;
}

}  // namespace

std::string_view utf8_text(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    fail("{} is in UTF-16; save it as UTF-8", name);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  const std::string_view text = bytes.substr(0, std::min(valid_length(bytes), bytes.find('\0')));
  if (text.size() < bytes.size()) {
    fail("{} is not UTF-8 text in line {}; save it as that", name,
         1 + std::ranges::count(text, '\n'));
  }
  return text;
}

std::string_view trimmed(std::string_view text, std::string_view junk) {
  text.remove_prefix(std::min(text.find_first_not_of(junk), text.size()));
  return text.substr(0, text.find_last_not_of(junk) + 1);
}

std::string unquoted(std::string_view field) {
  field = trimmed(field);
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return std::string(field);
  std::string plain;
  for (size_t i = 1; i + 1 < field.size(); i += field.substr(i, 2) == "\"\"" ? 2 : 1) {
    plain += field[i];
  }
  return plain;
}

std::vector<std::string_view> split_fields(std::string_view row, char separator) {
  std::vector<std::string_view> fields;
  for (size_t end = 0; end != std::string_view::npos;
       row.remove_prefix(std::min(end + 1, row.size()))) {
    end = row.find(separator, separator == '\t' ? 0 : quoted_length(row));
    fields.push_back(row.substr(0, end));
  }
  while (!fields.empty() && unquoted(fields.back()).empty()) fields.pop_back();
  return fields;
}

bool continues_text(std::string_view field, char separator) {
  return (separator == ',' || separator == ';') && field.starts_with(' ');
}

std::string_view spanning(std::string_view first, std::string_view last) {
  return {first.begin(), last.end()};
}

}  // namespace netlap
