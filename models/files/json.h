#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace netlap {

/// A handle to an nlohmann JSON value whose objects keep their order. It keeps that library's slow
/// header out of other files, and turns a missing field or a wrong type into an InputError.
///
/// It behaves as a value. A copy, an item or a member shares the document that it came from and
/// keeps it alive; `add` and `push` copy on write.
class Json {
 public:
  using Member = std::pair<std::string, Json>;

  Json() = default;  ///< null
  Json(bool value);
  Json(int64_t value);
  template <std::integral T>
  Json(T value) : Json(static_cast<int64_t>(value)) {}
  Json(double value);  ///< NaN and infinities are written as null
  Json(std::string value);
  Json(std::string_view value);
  Json(const char* value);
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& values) : Json(array()) {
    for (const T& value : values) push(value);
  }

  static Json object(std::initializer_list<Member> members = {});
  static Json of(const std::map<std::string, std::string>& texts);
  static Json array();
  /// `convert(item)` for each item.
  template <class Range, class Convert>
  static Json array(const Range& items, Convert convert) {
    Json result = array();
    for (const auto& item : items) result.push(convert(item));
    return result;
  }

  /// `name` is for messages. A byte order mark is skipped.
  static Json parse(std::string_view text, const std::string& name);
  static Json load(const std::filesystem::path& path);
  /// Bytes that are not UTF-8 become U+FFFD. `indented` text ends with a newline.
  std::string dump(bool indented = true) const;

  /// Adds a member to an object. The key must be new.
  void add(std::string key, Json value);
  /// Adds an item to an array.
  void push(Json value);

  bool is_null() const;
  bool is_text() const;
  bool is_number() const;
  bool is_array() const;
  bool is_object() const;

  bool boolean() const;
  int64_t integer() const;
  double number() const;  ///< NaN for null
  const std::string& text() const;
  std::vector<Json> items() const;
  std::vector<Member> members() const;
  std::vector<int64_t> integers() const;
  std::vector<std::string> texts() const;

  /// Nothing unless this is an object with that key.
  std::optional<Json> find(std::string_view key) const;
  Json operator[](std::string_view key) const;
  /// The member, or `fallback` if there is none.
  Json get(std::string_view key, const Json& fallback) const;

 private:
  using Node = nlohmann::ordered_json;

  static Json owning(Node&& node);
  /// A handle to `part`, which lies within this value.
  Json sharing(const Node& part) const;
  const Node& node() const;
  Node& writable_node();
  /// The value, moved out if no other handle shares it.
  Node take() &&;

  std::shared_ptr<Node> node_;  ///< empty for a default-constructed null
};

}  // namespace netlap
