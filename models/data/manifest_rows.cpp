#include "models/data/manifest_rows.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "models/audio/audio_file.h"
#include "models/files/file_kind.h"
#include "models/files/text_file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kSeparators = "\t,;| ";
constexpr auto kTextTitles =
    std::to_array<std::string_view>({"text", "transcript", "transcription", "sentence"});
constexpr size_t kLongestPath = 4096;

/// The last of `most` fields takes the rest of the row. Quotes do not protect a tab, since files
/// with tabs leave the quotes in their texts as they are.
std::vector<std::string> fields_of(std::string_view row, char separator, size_t most = SIZE_MAX) {
  std::vector<std::string> fields;
  size_t start = 0;
  bool quoted = false;
  for (size_t i = 0; i < row.size() && fields.size() + 1 < most; ++i) {
    if (row[i] == '"' && separator != '\t') quoted = !quoted;
    if (row[i] != separator || quoted) continue;
    fields.push_back(unquoted(row.substr(start, i - start)));
    start = i + 1;
  }
  fields.push_back(unquoted(row.substr(start)));
  return fields;
}

struct Columns {
  char separator = ',';
  size_t count = 0;
  size_t text = 0;  ///< `count` if no title says which
};

Columns parse_heading(std::string_view row) {
  const size_t at = row.find_first_of("\t,;|");
  const char separator = at == std::string_view::npos ? ' ' : row[at];
  const std::vector<std::string> titles = fields_of(row, separator);
  const auto text = std::ranges::find_if(titles, [](const std::string& title) {
    return std::ranges::find(kTextTitles, lower_case(title)) != kTextTitles.end();
  });
  return {separator, titles.size(), static_cast<size_t>(text - titles.begin())};
}

std::optional<ManifestRow> parse_table_row(std::string_view row, const Columns& columns) {
  const std::vector<std::string> fields = fields_of(row, columns.separator, columns.count);
  if (fields.size() <= columns.text) return std::nullopt;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (i != columns.text && is_audio_file(fields[i]))
      return {{0, fields[i], fields[columns.text]}};
  }
  return std::nullopt;
}

/// The path ends at the first separator that follows an audio extension, so it may hold others.
std::optional<ManifestRow> parse_plain_row(std::string_view row) {
  for (size_t end = row.find_first_of(kSeparators); end < kLongestPath;
       end = row.find_first_of(kSeparators, end + 1)) {
    std::string file = unquoted(row.substr(0, end));
    if (!is_audio_file(file)) continue;
    std::string_view rest = trimmed(row.substr(end));
    if (!rest.empty() && kSeparators.find(rest[0]) != std::string_view::npos) rest.remove_prefix(1);
    return ManifestRow{0, std::move(file), unquoted(rest)};
  }
  return std::nullopt;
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
  std::vector<ManifestRow> rows;
  std::optional<Columns> heading;
  for (int64_t line = 1; !content.empty(); ++line) {
    const std::string_view row = take_line(content);
    if (row.find_first_not_of(kSeparators) == std::string_view::npos || row[0] == '#') continue;
    const bool is_table = heading && heading->text < heading->count;
    if (auto parsed = is_table ? parse_table_row(row, *heading) : parse_plain_row(row)) {
      rows.emplace_back(*std::move(parsed)).line = line;
      continue;
    }
    if (heading || !rows.empty() || is_audio_file(unquoted(row))) {
      fail("{}, line {}: expected an audio file, a tab or comma, and its text, but found \"{}\"",
           name, line, row.substr(0, 80));
    }
    heading = parse_heading(row);
    if (heading->count > 2 && heading->text == heading->count) {
      fail("{}, line {}: found no audio file, and no column titled {}", name, line,
           join(kTextTitles, " or "));
    }
  }
  if (rows.empty()) fail("{} has no row with an audio file, a tab or comma, and its text", name);
  return rows;
}

}  // namespace netlap
