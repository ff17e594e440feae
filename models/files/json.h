#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace netlap {

/// A JSON value whose objects keep their order. It keeps the JSON library's long header out of
/// other files, and turns a missing field or a wrong type into an InputError.
class Json {
 public:
  using Member = std::pair<std::string, Json>;

  Json();  ///< null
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
  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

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

  bool is_null() const { return kind_ == Kind::Null; }
  bool is_text() const { return kind_ == Kind::Text; }
  bool is_number() const { return kind_ == Kind::Integer || kind_ == Kind::Real; }
  bool is_array() const { return kind_ == Kind::Array; }
  bool is_object() const { return kind_ == Kind::Object; }

  bool boolean() const;
  int64_t integer() const;
  double number() const;  ///< NaN for null
  const std::string& text() const;
  const std::vector<Json>& items() const;
  const std::vector<Member>& members() const;
  std::vector<int64_t> integers() const;
  std::vector<std::string> texts() const;

  /// Null unless this is an object with that key.
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;
  /// The member, or `fallback` if there is none.
  Json get(std::string_view key, const Json& fallback) const;

 private:
  enum class Kind : uint8_t { Null, Boolean, Integer, Real, Text, Array, Object };

  void expect(Kind kind) const;
  void write(std::string& out, int depth) const;

  Kind kind_ = Kind::Null;
  int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<Json> items_;
  std::vector<Member> members_;
};

}  // namespace netlap
