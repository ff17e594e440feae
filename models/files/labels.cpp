#include "models/files/labels.h"

#include <charconv>
#include <optional>
#include <vector>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/files/text_file.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kImageNet =
#include "imagenet_labels.inc"
    ;

constexpr std::string_view kSeparators = " \t,;:|";

/// Removes the number that `text` starts with.
std::optional<int64_t> take_index(std::string_view& text) {
  int64_t index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc{} || index < 0) return std::nullopt;
  text.remove_prefix(end - text.data());
  return index;
}

/// Without the separators and quotes that a spreadsheet puts around it.
std::string name_in(std::string_view text) { return unquoted(trimmed(text, kSeparators)); }

using Entry = std::optional<Labels::value_type>;

/// An index as a spreadsheet may save it: quoted, or with a decimal point.
std::optional<int64_t> index_in(std::string_view field) {
  field = trimmed(field, " \"");
  const std::optional<int64_t> index = take_index(field);
  return field.empty() || field == ".0" ? index : std::nullopt;
}

Entry index_then_name(std::string_view line) {
  const size_t end = line.find_first_of(kSeparators);
  const std::optional<int64_t> index = index_in(line.substr(0, end));
  if (end == std::string_view::npos || !index) return std::nullopt;
  return {{*index, name_in(line.substr(end))}};
}

Entry name_then_index(std::string_view line) {
  const size_t end = line.find_last_of(",;\t");  // not a space: "class 1" is a name
  const std::optional<int64_t> index = index_in(line.substr(end + 1));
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

Labels from_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = trimmed(text.substr(start, end - start), kSeparators);
    if (!line.empty()) lines.push_back(line);
    start = end + 1;
  }
  Labels labels = from_numbered_lines(lines, index_then_name);
  if (labels.empty()) labels = from_numbered_lines(lines, name_then_index);
  if (!labels.empty()) return labels;
  for (const std::string_view line : lines) labels.emplace(std::ssize(labels), name_in(line));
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
    std::string_view rest = key;
    const std::optional<int64_t> index = take_index(rest);
    if (!index || !rest.empty()) fail("expected the index of a class, found \"{}\"", key);
    labels[*index] = name_of(entry);
  }
  return labels;
}

}  // namespace

Labels parse_labels(std::string_view text, const std::string& name) {
  const std::string_view content = trimmed(utf8_text(text, name), " \t\r\n");
  const bool is_json = content.starts_with('{') || extension_of(name) == ".json";
  Labels labels = reading(
      name, [&] { return is_json ? from_json(Json::parse(content, "it")) : from_lines(content); });
  if (labels.empty()) fail("{} holds no labels", name);
  return labels;
}

Labels read_labels(const std::filesystem::path& path) {
  return parse_labels(read_file(path), path.string());
}

Labels imagenet_labels() { return from_lines(kImageNet); }

}  // namespace netlap
