#include "models/onnx/module_path.h"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <vector>

namespace netlap::onnx {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

/// The strings of a list as Python's `repr` writes it, which is in either kind of quotes.
std::vector<std::string> python_strings(std::string_view list) {
  std::vector<std::string> strings;
  std::istringstream stream{std::string(list)};
  for (char c = 0; stream.get(c);) {
    if (c == '\'' || c == '"') stream.unget() >> std::quoted(strings.emplace_back(), c);
  }
  return strings;
}

}  // namespace

std::string module_from_node_name(std::string_view name) {
  if (!name.starts_with('/')) return "";
  const std::vector<std::string_view> scopes = split(name, '/');
  std::string path;
  std::string_view parent;
  for (size_t i = 1; i + 1 < scopes.size(); ++i) {
    // A numbered child repeats its parent's scope: "layer1", then "layer1.0".
    std::string_view own = scopes[i];
    if (!parent.empty() && own.starts_with(parent) && own.substr(parent.size()).starts_with('.')) {
      own.remove_prefix(parent.size() + 1);
    }
    if (!path.empty()) path += '.';
    path += own;
    parent = scopes[i];
  }
  return path;
}

std::string module_from_name_scopes(std::string_view scopes) {
  // The last is the op's own name.
  const std::vector<std::string> names = python_strings(scopes);
  return names.size() < 2 ? "" : names[names.size() - 2];
}

}  // namespace netlap::onnx
