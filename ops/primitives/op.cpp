#include "ops/primitives/op.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

std::optional<Axes> unless_dense(const View& view, const Axes& order) {
  if (view.is_dense(order) && view.alignment() >= 16) return std::nullopt;
  return order;
}

Layouts Op::default_layouts(size_t inputs, Types outputs) {
  Layouts layouts;
  layouts.copies.resize(inputs);
  for (const TensorType& type : outputs) layouts.outputs.push_back(all_axes(type.rank()));
  return layouts;
}

std::string to_string(const Op& op) {
  const std::string attributes = op.attributes();
  return attributes.empty() ? std::string(op.name()) : fmt::format("{}({})", op.name(), attributes);
}

void expect_inputs(Types inputs, size_t count) {
  if (inputs.size() != count) fail("expected {} inputs, found {}", count, inputs.size());
}

void expect_axis(int64_t axis, const TensorType& type) {
  if (axis < 0 || axis >= type.rank()) fail("{} has no axis {}", to_string(type), axis);
}

void expect_axes(const Axes& axes, const TensorType& type) {
  for (const int64_t axis : axes) expect_axis(axis, type);
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    fail("axes {} must be distinct and ascending", to_string(axes));
  }
}

void expect_float(const TensorType& type) {
  if (!is_float(type.dtype)) fail("expected floating-point data, found {}", to_string(type));
}

void expect_type(std::string_view role, const TensorType& found, const TensorType& expected) {
  if (found != expected) {
    fail("{} must be {}, but is {}", role, to_string(expected), to_string(found));
  }
}

}  // namespace netlap
