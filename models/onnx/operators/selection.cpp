// Operators whose whole result depends on the data in a way that no primitive expresses.
#include <algorithm>
#include <array>
#include <cmath>

#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

/// Low and high on one axis, then on the other.
using Box = std::array<float, 4>;

Box box_from(const float* numbers, bool centered) {
  Box box;
  for (size_t axis = 0; axis < 2; ++axis) {
    const float first = numbers[axis];
    const float second = numbers[axis + 2];
    box[2 * axis] = centered ? first - second / 2 : std::min(first, second);
    box[2 * axis + 1] = centered ? first + second / 2 : std::max(first, second);
  }
  return box;
}

float overlap(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return (box[1] - box[0]) * (box[3] - box[2]); };
  const Box common = {std::max(a[0], b[0]), std::min(a[1], b[1]), std::max(a[2], b[2]),
                      std::min(a[3], b[3])};
  if (common[1] <= common[0] || common[3] <= common[2]) return 0;
  return area(common) / (area(a) + area(b) - area(common));
}

Items non_max_suppression(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(1, 3, 3));
  const int64_t count = shape[2];
  expect_type("the boxes", b.type(op[0]), {DType::F32, {shape[0], count, 4}});
  const Tensor boxes = op.known(op[0]);
  const std::vector<double> scores = op.known_numbers(1);
  const int64_t most = op.has(2) ? op.known_integer(2) : 0;
  const double allowed = op.has(3) ? op.known_number(3) : 0;
  const double least = op.has(4) ? op.known_number(4) : -HUGE_VAL;
  const bool centered = op.flag("center_point_box");
  Shape selected;
  for (int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const double* score = &scores[row * count];
    Shape order = all_axes(count);
    std::erase_if(order, [&](int64_t i) { return !(score[i] > least); });
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) { return score[i] > score[j]; });
    std::vector<Box> kept;
    for (const int64_t i : order) {
      if (std::ssize(kept) >= most) break;
      const Box box = box_from(&boxes.values<float>()[(row / shape[1] * count + i) * 4], centered);
      if (std::ranges::any_of(kept,
                              [&](const Box& other) { return overlap(box, other) > allowed; }))
        continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / shape[1], row % shape[1], i});
    }
  }
  return b.constant(Tensor::of({std::ssize(selected) / 3, 3}, selected));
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

Operators selection_operators() {
  return {{"NonMaxSuppression", non_max_suppression, 10, Operator::Planned},
          {"Unique", unique, 11, Operator::Planned}};
}

}  // namespace netlap::onnx
