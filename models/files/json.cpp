#include "models/files/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "models/files/text_file.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

using Node = nlohmann::ordered_json;

/// The library's own insertion first searches for the key, which would make a vocabulary of 250,000
/// tokens take minutes. It would also hide a duplicate key from the readers that refuse those.
void append_member(Node& object, std::string key, Node value) {
  object.get_ref<Node::object_t&>().emplace_back(std::move(key), std::move(value));
}

/// Parser events, handled here so as to use `append_member` and to limit the nesting depth.
class SaxHandler {
 public:
  explicit SaxHandler(const std::string& name) : name_(name) {}

  Node take() { return std::move(result_); }

  bool null() { return put({}); }
  bool boolean(bool value) { return put(value); }
  bool number_integer(int64_t value) { return put(value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? put(static_cast<int64_t>(value))
                                         : put(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return put(value); }
  bool string(std::string& value) { return put(std::move(value)); }
  static bool binary(Node::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Node::value_t::object); }
  bool start_array(size_t /*size*/) { return open(Node::value_t::array); }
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
  bool put(Node value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (auto& [key, parent] = open_.back(); parent.is_array()) {
      parent.push_back(std::move(value));
    } else {
      append_member(parent, std::move(key), std::move(value));
    }
    return true;
  }

  bool open(Node::value_t type) {
    constexpr size_t kMaxDepth = 64;  // copying and writing a value are recursive
    if (open_.size() == kMaxDepth) fail("{} nests deeper than {} levels", name_, kMaxDepth);
    open_.emplace_back("", Node(type));
    return true;
  }

  bool close() {
    Node container = std::move(open_.back().second);
    open_.pop_back();
    return put(std::move(container));
  }

  const std::string& name_;
  /// Each unfinished container, with the key of the member that is being read.
  std::vector<std::pair<std::string, Node>> open_;
  Node result_;
};

std::string scalar_text(const Node& node) {
  if (node.is_number_float()) return fmt::format("{}", node.get<double>());  // 2, not 2.0
  return node.dump(-1, ' ', false, Node::error_handler_t::replace);
}

/// Unlike the library's indentation, this keeps a list of numbers, such as a shape, on one line. A
/// negative depth keeps everything on one line.
void write(const Node& node, std::string& out, int depth) {
  if (node.is_primitive()) {
    out += scalar_text(node);
    return;
  }
  const auto is_number = [](const Node& item) { return item.is_number(); };
  if (node.empty() || (node.is_array() && std::all_of(node.begin(), node.end(), is_number))) {
    depth = -1;
  }
  const auto start_line = [&](int level) {
    if (depth >= 0) out.append(1, '\n').append(2 * static_cast<size_t>(level), ' ');
  };
  out += node.is_array() ? '[' : '{';
  for (auto item = node.begin(); item != node.end(); ++item) {
    if (item != node.begin()) out += ',';
    start_line(depth + 1);
    if (node.is_object()) out += scalar_text(item.key()) + (depth < 0 ? ":" : ": ");
    write(*item, out, depth < 0 ? depth : depth + 1);
  }
  start_line(depth);
  out += node.is_array() ? ']' : '}';
}

void expect(bool holds, const char* wanted, const Node& found) {
  if (holds) return;
  std::string shown = found.is_array() ? "a list" : "an object";
  if (found.is_primitive()) shown = found.is_string() ? "text" : found.dump();
  fail("expected {} in the JSON, found {}", wanted, shown);
}

}  // namespace

Json::Json(bool value) : Json(owning(value)) {}
Json::Json(int64_t value) : Json(owning(value)) {}
Json::Json(double value) : Json(std::isfinite(value) ? owning(value) : Json()) {}
Json::Json(std::string value) : Json(owning(std::move(value))) {}
Json::Json(std::string_view value) : Json(std::string(value)) {}
Json::Json(const char* value) : Json(std::string(value)) {}

Json Json::owning(Node&& node) {
  Json json;
  json.node_ = std::make_shared<Node>(std::move(node));
  return json;
}

Json Json::sharing(const Node& part) const {
  Json json;
  json.node_ = {node_, const_cast<Node*>(&part)};  // `writable_node` copies it while it is shared
  return json;
}

const Node& Json::node() const {
  static const Node null;
  return node_ ? *node_ : null;
}

Node& Json::writable_node() {
  if (node_.use_count() != 1) node_ = std::make_shared<Node>(node());
  return *node_;
}

Node Json::take() && { return std::move(writable_node()); }

Json Json::object(std::initializer_list<Member> members) {
  Node object(Node::value_t::object);
  object.get_ref<Node::object_t&>().reserve(members.size());
  for (const auto& [key, value] : members) append_member(object, key, value.node());
  return owning(std::move(object));
}

Json Json::of(const std::map<std::string, std::string>& texts) {
  Json json = object();
  for (const auto& [key, text] : texts) json.add(key, text);
  return json;
}

Json Json::array() { return owning(Node::value_t::array); }

Json Json::parse(std::string_view text, const std::string& name) {
  SaxHandler handler(name);
  Node::sax_parse(text.data(), text.data() + text.size(), &handler);
  return owning(handler.take());
}

Json Json::load(const std::filesystem::path& path) {
  const std::string content = read_file(path);
  return parse(utf8_text(content, path.string()), path.string());
}

std::string Json::dump(bool indented) const {
  std::string out;
  write(node(), out, indented ? 0 : -1);
  return indented ? out + '\n' : out;
}

void Json::add(std::string key, Json value) {
  expect(is_object(), "an object", node());
  append_member(writable_node(), std::move(key), std::move(value).take());
}

void Json::push(Json value) {
  expect(is_array(), "a list", node());
  writable_node().push_back(std::move(value).take());
}

bool Json::is_null() const { return node().is_null(); }
bool Json::is_text() const { return node().is_string(); }
bool Json::is_number() const { return node().is_number(); }
bool Json::is_array() const { return node().is_array(); }
bool Json::is_object() const { return node().is_object(); }

bool Json::boolean() const {
  expect(node().is_boolean(), "true or false", node());
  return node().get<bool>();
}

int64_t Json::integer() const {
  expect(node().is_number_integer(), "a whole number", node());
  return node().get<int64_t>();
}

double Json::number() const {
  if (is_null()) return std::numeric_limits<double>::quiet_NaN();
  expect(is_number(), "a number", node());
  return node().get<double>();
}

const std::string& Json::text() const {
  expect(is_text(), "text", node());
  return node().get_ref<const std::string&>();
}

std::vector<Json> Json::items() const {
  expect(is_array(), "a list", node());
  std::vector<Json> items;
  for (const Node& item : node()) items.push_back(sharing(item));
  return items;
}

std::vector<Json::Member> Json::members() const {
  expect(is_object(), "an object", node());
  std::vector<Member> members;
  for (const auto& [key, value] : node().get_ref<const Node::object_t&>()) {
    members.emplace_back(key, sharing(value));
  }
  return members;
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

std::optional<Json> Json::find(std::string_view key) const {
  const auto found = node().find(std::string(key));
  if (found == node().end()) return std::nullopt;
  return sharing(*found);
}

Json Json::operator[](std::string_view key) const {
  expect(is_object(), "an object", node());
  const std::optional<Json> found = find(key);
  if (!found) fail("the JSON lacks the field \"{}\"", key);
  return *found;
}

Json Json::get(std::string_view key, const Json& fallback) const {
  return find(key).value_or(fallback);
}

}  // namespace netlap
