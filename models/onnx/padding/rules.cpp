#include "models/onnx/padding/rules.h"

#include <algorithm>

namespace netlap::onnx {

Rule find_rule(std::string_view name) {
  static const std::map<std::string_view, Rule> rules = [] {
    std::map<std::string_view, Rule> all;
    for (const auto table : {indexing_rules, pointwise_rules, product_rules, reduction_rules,
                             region_rules, reshape_rules, slicing_rules, window_rules}) {
      for (const auto& row : table()) all.insert(row);
    }
    return all;
  }();
  const auto found = rules.find(name);
  return found != rules.end() ? found->second : nullptr;
}

const Item& input_of(const Site& op, size_t input) {
  if (!op.has(input) || !op.items()[input].tensor) fail("input {} must be a tensor", input);
  return op.items()[input];
}

Padded operand(Padder& p, const Site& op, size_t input) {
  const Item& item = input_of(op, input);
  return {p.on_device(item).tensor, p.shape(item)};
}

Sizes listed(Padder& p, const Site& op, size_t input, std::string_view attribute) {
  return op.has(input) ? p.known(op, input) : to_sizes(op.integers(attribute, Shape()));
}

Axes listed_axes(Padder& p, const Site& op, size_t input) {
  Axes axes;
  for (const Size& axis : listed(p, op, input, "axes")) axes.push_back(Padder::fixed(axis));
  return axes;
}

Items import_as_usual(const Site& op, const Values& leading) {
  Items inputs = op.items();
  inputs.resize(std::max(inputs.size(), leading.size()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i < leading.size() && leading[i]) inputs[i] = {leading[i]};
    if (inputs[i].dynamic) Padder::refuse(inputs[i]);
  }
  return op.import_with(std::move(inputs));
}

Size unify(Padder& p, const std::vector<std::pair<Padded*, int64_t>>& axes, bool broadcasts) {
  const auto size_of = [](const auto& axis) -> Size& { return axis.first->shape[axis.second]; };
  const bool some_repeat = broadcasts && std::ranges::any_of(axes, [&](const auto& axis) {
                             return p.example(size_of(axis)) != 1;
                           });
  std::vector<std::pair<Padded*, int64_t>> equals;
  int64_t capacity = INT64_MAX;
  for (const auto& axis : axes) {
    Value& value = axis.first->value;
    Size& size = size_of(axis);
    if (broadcasts && (size == 1 || (some_repeat && p.example(size) == 1 && p.equal(size, 1)))) {
      value = p.resized(value, axis.second, 1);
      size = 1;
      continue;
    }
    if (!equals.empty()) p.expect_equal(size_of(equals[0]), size);
    equals.push_back(axis);
    capacity = std::min(capacity, p.builder().shape(value)[axis.second]);
  }
  for (const auto& [x, axis] : equals) x->value = p.resized(x->value, axis, capacity);
  return equals.empty() ? Size(1) : size_of(equals[0]);
}

Sizes broadcast_together(Padder& p, const std::vector<Padded*>& operands, int64_t skipped) {
  Sizes shape;
  for (int64_t back = skipped + 1;; ++back) {
    std::vector<std::pair<Padded*, int64_t>> axes;
    for (Padded* x : operands) {
      if (x->rank() >= back) axes.emplace_back(x, x->rank() - back);
    }
    if (axes.empty()) return shape;
    shape.insert(shape.begin(), unify(p, axes, true));
  }
}

}  // namespace netlap::onnx
