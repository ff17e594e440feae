#include "models/files/literal.h"

#include <algorithm>
#include <functional>

#include "models/files/json.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

struct Nested {
  Shape shape;
  std::vector<Json> leaves;
};

Nested flattened(const Json& list) {
  Nested nested{.leaves = {list}};
  while (!nested.leaves.empty() && nested.leaves[0].is_array()) {
    nested.shape.push_back(std::ssize(nested.leaves[0].items()));
    std::vector<Json> inner;
    for (const Json& row : nested.leaves) {
      const std::vector<Json> items = row.items();
      if (std::ssize(items) != nested.shape.back()) fail("the rows differ in length");
      inner.insert(inner.end(), items.begin(), items.end());
    }
    nested.leaves = std::move(inner);
  }
  return nested;
}

/// The shape in which the input holds `count` values; [count] if there is none.
Shape shape_for(int64_t count, const Signature& input) {
  if (!input.shape) return {count};
  Shape shape;
  std::optional<size_t> dynamic;
  for (const Dimension& axis : *input.shape) {
    if (!axis.size) dynamic = shape.size();
    shape.push_back(axis.size.value_or(1));
  }
  if (count == 1) return shape;
  if (dynamic) shape[*dynamic] = count / std::max<int64_t>(element_count(shape), 1);
  return element_count(shape) == count ? shape : Shape{count};
}

template <class T, class Read>
Tensor tensor_of(const Shape& shape, const std::vector<Json>& leaves, Read read) {
  const Tensor tensor({dtype_of<T>(), shape});
  const std::span<T> values = tensor.values<T>();
  for (size_t i = 0; i < values.size(); ++i) values[i] = read(leaves[i % leaves.size()]);
  return tensor;
}

}  // namespace

bool is_literal(std::string_view text) {
  return text == "true" || text == "false" ||
         (!text.empty() && text.find_first_not_of("0123456789+-.eE,[] ") == std::string::npos);
}

Tensor literal_value(const std::string& text, const Signature& input) {
  const std::string numbers = text == "true" ? "1" : text == "false" ? "0" : text;
  Nested nested;
  try {
    nested = flattened(Json::parse(text.starts_with('[') ? numbers : '[' + numbers + ']', "it"));
    if (!std::ranges::all_of(nested.leaves, &Json::is_number)) fail("the rows differ in depth");
  } catch (const InputError&) {
    fail(R"(input "{}": expected values such as 85, 0.5,1,2 or [[1,2],[3,4]], but found "{}")",
         input.name, text);
  }
  const Shape shape = nested.shape.size() > 1 ? nested.shape : shape_for(nested.shape[0], input);
  if (numbers.find_first_of(".eE") == std::string::npos) {
    return tensor_of<int64_t>(shape, nested.leaves, std::mem_fn(&Json::integer));
  }
  return tensor_of<double>(shape, nested.leaves, std::mem_fn(&Json::number));
}

}  // namespace netlap
