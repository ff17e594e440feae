// Operators that select a number of elements which depends on the data.
#include <algorithm>
#include <cmath>

#include "models/onnx/operators.h"
#include "models/onnx/suppression.h"
#include "ops/primitives/suppression.h"

namespace netlap::onnx {
namespace {

Items non_max_suppression(Builder& b, const Site& op) {
  const auto [rows, count] = suppress(b, op, op[0], op[1]);
  return b.slice(rows, 0, 0, op.known(count).values<int64_t>()[0]);
}

/// The rows' numbers, in groups of equal rows. The groups and their members both ascend.
template <class T>
std::vector<Shape> equal_rows(const Tensor& matrix) {
  const std::vector<T> elements = matrix.to_vector<T>();
  const int64_t width = matrix.shape()[1];
  const auto before = [&](int64_t i, int64_t j) {
    const auto row = [&](int64_t index) {
      return std::span(elements).subspan(index * width, width);
    };
    // NaN comes last.
    return std::ranges::lexicographical_compare(
        row(i), row(j), [](T x, T y) { return x < y || (std::isnan(y) && !std::isnan(x)); });
  };
  Shape order = all_axes(matrix.shape()[0]);
  std::ranges::stable_sort(order, before);
  std::vector<Shape> groups;
  for (const int64_t row : order) {
    if (groups.empty() || before(groups.back()[0], row)) groups.emplace_back();
    groups.back().push_back(row);
  }
  return groups;
}

Items unique(Builder& b, const Site& op) {
  const Value x = op.find("axis") ? op[0] : b.reshape(op[0], {b.type(op[0]).count()});
  const int64_t axis = op.axis(x, 0);
  const int64_t count = b.shape(x)[axis];
  expect_table({count});
  const Shape rows = {count, element_count(reduced_shape(b.shape(x), {axis}))};
  const Tensor matrix = op.known(b.reshape(move_axis(b, x, axis, 0), rows));
  std::vector<Shape> groups = is_float(matrix.dtype())    ? equal_rows<double>(matrix)
                              : is_signed(matrix.dtype()) ? equal_rows<int64_t>(matrix)
                                                          : equal_rows<uint64_t>(matrix);
  if (!op.flag("sorted", true)) std::sort(groups.begin(), groups.end());
  Shape firsts;
  Shape sizes;
  Shape group_of(count);
  for (const Shape& group : groups) {
    for (const int64_t row : group) group_of[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    sizes.push_back(std::ssize(group));
  }
  const auto list = [&](const Shape& values) {
    return b.constant(Tensor::of({std::ssize(values)}, values));
  };
  return Values{b.take(x, list(firsts), axis), list(firsts), list(group_of), list(sizes)};
}

}  // namespace

Suppressed suppress(Builder& b, const Site& op, Value boxes, Value scores) {
  const NonMaxSuppression settings{.most = op.has(2) ? op.known_integer(2) : 0,
                                   .most_overlap = op.has(3) ? op.known_number(3) : 0,
                                   .score_to_beat = op.has(4) ? op.known_number(4) : -HUGE_VAL,
                                   .centered = op.flag("center_point_box")};
  const Values operands = {boxes, scores};
  const TensorType rows = settings.infer(b.graph().types(operands)).front();
  if (rows.count() == 0) return {b.constant(Tensor(rows)), b.scalar(0, DType::I64)};
  const Values results = b.emit_all(settings, operands);
  return {results[0], results[1]};
}

Operators selection_operators() {
  return {{"NonMaxSuppression", non_max_suppression, 10, Operator::Discrete},
          {"Unique", unique, 11, Operator::Planned}};
}

}  // namespace netlap::onnx
