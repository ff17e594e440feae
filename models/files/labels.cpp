#include "models/files/labels.h"

#include <charconv>
#include <optional>
#include <vector>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "runtime/file.h"
#include "runtime/text.h"

namespace netlap {
namespace {

constexpr std::string_view kImageNet =
#include "imagenet_labels.inc"
    ;

constexpr std::string_view kSeparators = " \t,;:|";

std::string_view trimmed(std::string_view text, std::string_view junk) {
  text.remove_prefix(std::min(text.find_first_not_of(junk), text.size()));
  return text.substr(0, text.find_last_not_of(junk) + 1);
}

/// Removes the number that `text` starts with.
std::optional<int64_t> take_index(std::string_view& text) {
  int64_t index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error != std::errc{} || index < 0) return std::nullopt;
  text.remove_prefix(end - text.data());
  return index;
}

/// Without the separators and quotes that a spreadsheet puts around it.
std::string name_in(std::string_view text) {
  text = trimmed(text, kSeparators);
  const bool is_quoted = text.size() > 1 && text.front() == '"' && text.back() == '"';
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

/// Empty unless every line, but for a heading, is an index of its own, a separator and a name.
Labels from_numbered_lines(const std::vector<std::string_view>& lines) {
  Labels labels;
  for (size_t i = 0; i < lines.size(); ++i) {
    std::string_view rest = lines[i];
    const std::optional<int64_t> index = take_index(rest);
    if (!index && i == 0) continue;
    if (!index || rest.find_first_of(kSeparators) != 0) return {};
    if (!labels.emplace(*index, name_in(rest)).second) return {};
  }
  return labels.contains(0) ? labels : Labels{};
}

Labels from_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = trimmed(text.substr(start, end - start), kSeparators);
    if (!line.empty()) lines.push_back(line);
    start = end + 1;
  }
  Labels labels = from_numbered_lines(lines);
  if (!labels.empty()) return labels;
  for (const std::string_view line : lines) labels.emplace(std::ssize(labels), name_in(line));
  return labels;
}

Labels from_json(const Json& json) {
  if (const Json* inner = json.find("id2label")) return from_json(*inner);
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
  reject_placeholder(text, name);
  if (text.find('\0') != std::string_view::npos)
    fail("{} is not UTF-8 text; save it as that", name);
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const std::string_view content = trimmed(text, " \t\r\n");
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
