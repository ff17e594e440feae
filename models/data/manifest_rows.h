#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace netlap {

struct ManifestRow {
  int64_t line = 0;  ///< from 1
  std::string file;
  std::string text;
};

/// A row is an audio file's path, a separator (tab, comma, semicolon, bar or space) and the text.
/// Under a heading that names a column "text", "transcript", "transcription" or "sentence", there
/// may be any columns in any order. Fields may be in double quotes. A byte order mark, empty rows
/// and rows that start with "#" are skipped. A column that no title accounts for is an error, since
/// it might be the text. `name` is for messages.
std::vector<ManifestRow> parse_manifest(std::string_view content, const std::string& name);

}  // namespace netlap
