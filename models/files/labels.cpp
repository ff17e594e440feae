#include "models/files/labels.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/files/label_table.h"
#include "models/files/text_file.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kImageNet =
#include "imagenet_labels.inc"
    ;

constexpr std::string_view kSeparators = " \t,;:|";

/// Without the separators and quotes that a spreadsheet puts around it.
std::string name_in(std::string_view text) { return unquoted(trimmed(text, kSeparators)); }

using Entry = std::optional<Labels::value_type>;

Entry index_then_name(std::string_view line) {
  const size_t end = line.find_first_of(kSeparators);
  const std::optional<int64_t> index = class_index_in(line.substr(0, end));
  if (end == std::string_view::npos || !index) return std::nullopt;
  return {{*index, name_in(line.substr(end))}};
}

Entry name_then_index(std::string_view line) {
  const size_t end = line.find_last_of(",;\t");  // not a space: "class 1" is a name
  const std::optional<int64_t> index = class_index_in(line.substr(end + 1));
  if (end == std::string_view::npos || !index) return std::nullopt;
  return {{*index, name_in(line.substr(0, end))}};
}

/// Empty unless every line after the titles has an index of its own, and 0 and 1 are among them.
Labels from_numbered_lines(const std::vector<std::string_view>& lines,
                           Entry (*entry_in)(std::string_view)) {
  Labels labels;
  for (const std::string_view line : lines) {
    const Entry entry = entry_in(line);
    if (!entry && labels.empty()) continue;
    if (!entry || !labels.insert(*entry).second) return {};
  }
  return labels.contains(0) && labels.contains(1) ? labels : Labels{};
}

/// Without those that hold only separators.
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = text.substr(start, end - start);
    if (!name_in(line).empty()) lines.push_back(line);
    start = end + 1;
  }
  return lines;
}

Labels from_plain_lines(const std::vector<std::string_view>& lines) {
  Labels labels;
  for (const std::string_view line : lines) labels.emplace(std::ssize(labels), name_in(line));
  return labels;
}

Labels from_lines(std::string_view text) {
  std::vector<std::string_view> lines = lines_of(text);
  Labels labels = labels_from_table(lines);
  for (std::string_view& line : lines) line = trimmed(line, kSeparators);
  if (labels.empty()) labels = from_numbered_lines(lines, index_then_name);
  if (labels.empty()) labels = from_numbered_lines(lines, name_then_index);
  if (labels.empty()) labels = from_plain_lines(lines);
  for (const auto& [index, name] : labels) {
    if (const size_t tab = name.find('\t'); tab != std::string::npos) {
      fail("\"{}\" is in an extra column after the name \"{}\"; remove that column",
           trimmed(std::string_view(name).substr(tab)), name.substr(0, tab));
    }
  }
  return labels;
}

Labels from_json(const Json& json) {
  if (const auto inner = json.find("id2label")) return from_json(*inner);
  // Keras's list gives each class as its WordNet id and then its name.
  const auto name_of = [](const Json& entry) {
    return entry.is_array() && !entry.items().empty() ? entry.items().back().text() : entry.text();
  };
  Labels labels;
  if (json.is_array()) {
    for (const Json& entry : json.items()) labels.emplace(std::ssize(labels), name_of(entry));
    return labels;
  }
  for (const auto& [key, entry] : json.members()) {
    const std::optional<int64_t> index = class_index_in(key);
    if (!index) fail("expected the index of a class, found \"{}\"", key);
    labels[*index] = name_of(entry);
  }
  return labels;
}

}  // namespace

Labels parse_labels(std::string_view text, const std::string& name) {
  const std::string_view content = utf8_text(text, name);
  const bool is_json =
      trimmed(content, " \t\r\n").starts_with('{') || extension_of(name) == ".json";
  Labels labels = reading(
      name, [&] { return is_json ? from_json(Json::parse(content, "it")) : from_lines(content); });
  if (labels.empty()) fail("{} holds no labels", name);
  return labels;
}

Labels read_labels(const std::filesystem::path& path) {
  return parse_labels(read_file(path), path.string());
}

Labels imagenet_labels() { return from_plain_lines(lines_of(kImageNet)); }

}  // namespace netlap
