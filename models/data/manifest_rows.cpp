#include "models/data/manifest_rows.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "models/audio/audio_file.h"
#include "models/files/file_kind.h"
#include "models/files/text_file.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kSeparators = "\t,;| ";
constexpr auto kTextTitles =
    std::to_array<std::string_view>({"text", "transcript", "transcription", "sentence"});
constexpr size_t kLongestPath = 4096;

using Fields = std::vector<std::string_view>;

struct Columns {
  char separator = ',';
  size_t count = 0;
  std::optional<size_t> text;  ///< if a title says which it is
  std::string last_title;
};

Columns parse_heading(std::string_view row) {
  const size_t at = row.find_first_of("\t,;|");
  Columns columns{at == std::string_view::npos ? ' ' : row[at]};
  for (const std::string_view title : split_fields(row, columns.separator)) {
    const bool is_text = std::ranges::count(kTextTitles, lower_case(unquoted(title))) > 0;
    if (is_text && !columns.text) columns.text = columns.count;
    columns.last_title = unquoted(title);
    ++columns.count;
  }
  return columns;
}

/// Whether the row starts with the name of a file, and so is data and no title.
bool starts_with_file(std::string_view row) {
  const size_t end = row.find_first_of(kSeparators);
  const std::string extension = extension_of(unquoted(row.substr(0, end)));
  return end != std::string_view::npos && extension.size() > 2 &&
         std::isalpha(static_cast<unsigned char>(extension[1])) != 0;
}

/// A row, and what may be a column too many in it.
struct ParsedRow {
  ManifestRow row;
  std::string extra;
  /// If so, `extra` follows a comma and a space, as both a column and a clause would in this file.
  bool may_be_text = false;
};

/// Takes the last column, which is the text, and all that follows it.
void take_text(const Fields& rest, char separator, ParsedRow& parsed) {
  if (rest.empty()) return;
  const std::string_view text = spanning(rest.front(), rest.back());
  parsed.row.text = unquoted(text);
  if (const size_t tab = trimmed(text).find('\t'); tab != std::string_view::npos) {
    const std::string_view after = trimmed(trimmed(text).substr(tab));
    parsed.extra = after.substr(0, after.find('\t'));
    return;
  }
  if (separator == ' ') return;
  for (size_t i = 1; i < rest.size(); ++i) {
    const bool is_clause = continues_text(rest[i], separator);
    if (trimmed(rest[i]).empty() || (is_clause && !rest[0].starts_with(' '))) continue;
    parsed.extra = unquoted(rest[i]);
    parsed.may_be_text = is_clause;
    if (!is_clause) return;
  }
}

std::optional<ParsedRow> parse_table_row(std::string_view row, const Columns& columns) {
  const Fields fields = split_fields(row, columns.separator);
  const size_t text = *columns.text;
  // The text may be empty, but its column must be there.
  if (static_cast<size_t>(std::ranges::count(row, columns.separator)) < text) return std::nullopt;
  ParsedRow parsed;
  size_t candidates = std::min(fields.size(), columns.count);
  if (text + 1 == columns.count) {
    candidates = std::min(candidates, text);
    take_text({fields.begin() + candidates, fields.end()}, columns.separator, parsed);
  } else {
    if (text < fields.size()) parsed.row.text = unquoted(fields[text]);
    if (fields.size() > columns.count) parsed.extra = unquoted(fields.back());
  }
  for (size_t i = 0; i < candidates; ++i) {
    parsed.row.file = unquoted(fields[i]);
    if (i != text && is_audio_file(parsed.row.file)) return parsed;
  }
  // A text with a stray separator has pushed the file out of its column.
  return parsed.extra.empty() ? std::nullopt : std::optional(parsed);
}

/// The path ends at the first separator that follows an audio extension, so it may hold others.
std::optional<ParsedRow> parse_plain_row(std::string_view row) {
  for (size_t end = row.find_first_of(kSeparators); end < kLongestPath;
       end = row.find_first_of(kSeparators, end + 1)) {
    ParsedRow parsed{{.file = unquoted(row.substr(0, end))}};
    if (!is_audio_file(parsed.row.file)) continue;
    std::string_view rest = row.substr(std::min(row.find_first_not_of(' ', end), row.size()));
    const bool has_separator = !rest.empty() && kSeparators.find(rest[0]) != std::string_view::npos;
    const char separator = has_separator ? rest[0] : ' ';
    if (has_separator) rest.remove_prefix(1);
    // Several tabs may align the texts.
    if (separator == '\t') rest = trimmed(rest);
    take_text(split_fields(rest, separator), separator, parsed);
    if (const size_t tab = parsed.row.file.find('\t'); tab != std::string::npos) {
      parsed.extra = parsed.row.file.substr(0, tab);
      parsed.may_be_text = false;
    }
    return parsed;
  }
  return std::nullopt;
}

[[noreturn]] void reject_extra(const ParsedRow& parsed, const std::string& name) {
  fail(
      "{}, line {}: \"{}\" is in an extra column; remove that, or give every column a title in a "
      "first row, \"text\" for the transcript; put a text that holds the separator in double "
      "quotes",
      name, parsed.row.line, parsed.extra.substr(0, 80));
}

/// Removes the first line from `content`.
std::string_view take_line(std::string_view& content) {
  const std::string_view line = content.substr(0, content.find_first_of("\r\n"));
  content.remove_prefix(line.size());
  content.remove_prefix(content.starts_with("\r\n") ? 2 : std::min<size_t>(content.size(), 1));
  return line;
}

}  // namespace

std::vector<ManifestRow> parse_manifest(std::string_view content, const std::string& name) {
  content = utf8_text(content, name);
  std::vector<ParsedRow> parsed_rows;
  Columns heading;
  int64_t heading_line = 0;
  for (int64_t line = 1; !content.empty(); ++line) {
    const std::string_view row = take_line(content);
    if (trimmed(row, "\t,;| \"").empty() || row[0] == '#') continue;
    if (auto parsed = heading.text ? parse_table_row(row, heading) : parse_plain_row(row)) {
      parsed->row.line = line;
      if (!heading.text && heading.count > 2) break;
      if (!parsed->extra.empty() && !parsed->may_be_text) reject_extra(*parsed, name);
      parsed_rows.push_back(*std::move(parsed));
      continue;
    }
    if (heading.text || !parsed_rows.empty() || is_audio_file(unquoted(row)) ||
        (starts_with_file(row) && !parse_heading(row).text)) {
      fail("{}, line {}: expected an audio file, a tab or comma, and its text, but found \"{}\"",
           name, line, row.substr(0, 80));
    }
    // Any lines above the heading are a title, or a spreadsheet's "sep=,".
    heading = parse_heading(row);
    heading_line = line;
    if (heading.separator == ' ' && !heading.text) heading = {};
  }
  if (!heading.text && heading.count > 2) {
    fail("{}, line {}: found {} columns, but none titled {}", name, heading_line, heading.count,
         join(kTextTitles, " or "));
  }
  if (parsed_rows.empty()) {
    fail("{} has no row with an audio file, a tab or comma, and its text", name);
  }
  if (std::ranges::all_of(parsed_rows, &ParsedRow::may_be_text)) reject_extra(parsed_rows[0], name);
  if (!heading.text && heading.count == 2) {
    notice(fmt::format("{}: no column is titled \"text\", so \"{}\" is taken for the transcript",
                       name, heading.last_title.substr(0, 80)));
  }
  std::vector<ManifestRow> rows;
  for (ParsedRow& parsed : parsed_rows) rows.push_back(std::move(parsed.row));
  return rows;
}

}  // namespace netlap
