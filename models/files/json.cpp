#include "models/files/json.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "models/files/text_file.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Builds a Json from the library's parser events.
class Assembler {
 public:
  explicit Assembler(const std::string& name) : name_(name) {}

  Json take() { return std::move(result_); }

  bool null() { return put({}); }
  bool boolean(bool value) { return put(value); }
  bool number_integer(int64_t value) { return put(value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? put(value) : put(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return put(value); }
  bool string(std::string& value) { return put(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Json::object()); }
  bool start_array(size_t /*size*/) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& key) {
    open_.back().first = std::move(key);
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail("{} is not valid JSON: it goes wrong at byte {}", name_, position);
  }

 private:
  bool put(Json value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (auto& [key, parent] = open_.back(); parent.is_array()) {
      parent.push(std::move(value));
    } else {
      parent.add(std::move(key), std::move(value));
    }
    return true;
  }

  bool open(Json container) {
    constexpr size_t kDeepest = 64;
    if (open_.size() == kDeepest) fail("{} nests deeper than {} levels", name_, kDeepest);
    open_.emplace_back("", std::move(container));
    return true;
  }

  bool close() {
    Json container = std::move(open_.back().second);
    open_.pop_back();
    return put(std::move(container));
  }

  const std::string& name_;
  std::vector<Json::Member> open_;  ///< each unfinished container, with the key that it awaits
  Json result_;
};

std::string in_quotes(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void start_line(std::string& out, int depth) {
  if (depth >= 0) out.append(1, '\n').append(2 * static_cast<size_t>(depth), ' ');
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : kind_(Kind::Boolean), integer_(value ? 1 : 0) {}
Json::Json(int64_t value) : kind_(Kind::Integer), integer_(value) {}
Json::Json(double value) : kind_(std::isfinite(value) ? Kind::Real : Kind::Null), real_(value) {}
Json::Json(std::string value) : kind_(Kind::Text), text_(std::move(value)) {}
Json::Json(std::string_view value) : Json(std::string(value)) {}
Json::Json(const char* value) : Json(std::string(value)) {}
Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(const Json&) = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

Json Json::object(std::initializer_list<Member> members) {
  Json json;
  json.kind_ = Kind::Object;
  json.members_ = members;
  return json;
}

Json Json::of(const std::map<std::string, std::string>& texts) {
  Json json = object();
  for (const auto& [key, text] : texts) json.add(key, text);
  return json;
}

Json Json::array() {
  Json json;
  json.kind_ = Kind::Array;
  return json;
}

Json Json::parse(std::string_view text, const std::string& name) {
  Assembler assembler(name);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &assembler);
  return assembler.take();
}

Json Json::load(const std::filesystem::path& path) {
  const std::string content = read_file(path);
  return parse(utf8_text(content, path.string()), path.string());
}

std::string Json::dump(bool indented) const {
  std::string out;
  write(out, indented ? 0 : -1);
  return indented ? out + '\n' : out;
}

/// A negative depth keeps it on one line.
void Json::write(std::string& out, int depth) const {
  switch (kind_) {
    case Kind::Null: out += "null"; return;
    case Kind::Boolean: out += integer_ != 0 ? "true" : "false"; return;
    case Kind::Integer: out += std::to_string(integer_); return;
    case Kind::Real: out += fmt::format("{}", real_); return;
    case Kind::Text: out += in_quotes(text_); return;
    case Kind::Array:
    case Kind::Object: break;
  }
  const size_t count = items_.size() + members_.size();
  if (members_.empty() && std::ranges::all_of(items_, &Json::is_number)) depth = -1;
  const int inner = depth < 0 ? depth : depth + 1;
  out += is_array() ? '[' : '{';
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) out += ',';
    start_line(out, inner);
    if (is_object()) out += in_quotes(members_[i].first) + (depth < 0 ? ":" : ": ");
    (is_array() ? items_[i] : members_[i].second).write(out, inner);
  }
  start_line(out, depth);
  out += is_array() ? ']' : '}';
}

void Json::expect(Kind kind) const {
  static constexpr std::array kNames = {"null", "true or false", "a whole number", "a number",
                                        "text", "a list",        "an object"};
  if (kind == kind_) return;
  const bool is_short = kind_ < Kind::Text;
  fail("expected {} in the JSON, found {}", kNames[static_cast<size_t>(kind)],
       is_short ? dump(false) : kNames[static_cast<size_t>(kind_)]);
}

void Json::add(std::string key, Json value) {
  expect(Kind::Object);
  members_.emplace_back(std::move(key), std::move(value));
}

void Json::push(Json value) {
  expect(Kind::Array);
  items_.push_back(std::move(value));
}

bool Json::boolean() const {
  expect(Kind::Boolean);
  return integer_ != 0;
}

int64_t Json::integer() const {
  expect(Kind::Integer);
  return integer_;
}

double Json::number() const {
  if (kind_ == Kind::Null) return std::numeric_limits<double>::quiet_NaN();
  if (kind_ == Kind::Integer) return static_cast<double>(integer_);
  expect(Kind::Real);
  return real_;
}

const std::string& Json::text() const {
  expect(Kind::Text);
  return text_;
}

const std::vector<Json>& Json::items() const {
  expect(Kind::Array);
  return items_;
}

const std::vector<Json::Member>& Json::members() const {
  expect(Kind::Object);
  return members_;
}

std::vector<int64_t> Json::integers() const {
  std::vector<int64_t> values;
  for (const Json& item : items()) values.push_back(item.integer());
  return values;
}

std::vector<std::string> Json::texts() const {
  std::vector<std::string> values;
  for (const Json& item : items()) values.push_back(item.text());
  return values;
}

const Json* Json::find(std::string_view key) const {
  const auto found = std::ranges::find(members_, key, &Member::first);
  return found == members_.end() ? nullptr : &found->second;
}

const Json& Json::operator[](std::string_view key) const {
  expect(Kind::Object);
  const Json* found = find(key);
  if (found == nullptr) fail("the JSON lacks the field \"{}\"", key);
  return *found;
}

Json Json::get(std::string_view key, const Json& fallback) const {
  const Json* found = find(key);
  return found != nullptr ? *found : fallback;
}

}  // namespace netlap
