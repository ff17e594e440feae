#include "tests/support/narrow_cases.h"

#include "graph/candidates/candidate.h"
#include "graph/ir/builder.h"
#include "ops/primitives/matmul.h"

namespace netlap::test {
namespace {

using Tail = Values (*)(Builder&, Value);

Values stored(Builder& /*b*/, Value y) { return {y}; }
Values silu(Builder& b, Value y) { return {b.mul(y, b.apply(Fn::Sigmoid, {y}))}; }

Values column_sums(Builder& b, Value y) {
  Axes rows = all_axes(b.rank(y));
  rows.pop_back();
  return {b.neg(y), b.sum(b.mul(b.widen(y), b.widen(y)), rows)};
}

/// The `operands` of a convolution are given with their channels last.
Case narrow_case(std::string name, DType dtype, const Op& op, const std::vector<Shape>& operands,
                 Tail tail) {
  Builder b;
  Values inputs;
  for (const Shape& shape : operands) {
    const Value input = b.input(std::to_string(inputs.size()), {dtype, shape});
    inputs.push_back(is_convolution(op) && shape.size() > 1 ? from_channels_last(b, input) : input);
  }
  b.set_origin(Origin({"product", "Conv"}));
  const Value y = b.emit(op, inputs);
  b.set_origin({});
  for (const Value result : tail(b, is_convolution(op) ? to_channels_last(b, y) : y)) {
    b.output("", result);
  }
  return {std::move(name), std::move(b).finish(), dtype == DType::F16 ? 1e-3 : 1e-2};
}

}  // namespace

std::vector<Case> narrow_cases() {
  const Window halving{{2, 2}, {1, 1}, {1, 1}, {1, 0}};
  return {narrow_case("stem", DType::F16, Conv{halving, 1, {.bias = true}},
                      {{3, 44, 37, 4}, {16, 3, 3, 4}, {16}}, silu),
          narrow_case("residual", DType::F16, Conv{Window::plain(2), 1, {true, true, Fn::Relu}},
                      {{2, 23, 25, 72}, {24, 1, 1, 72}, {24}, {2, 23, 25, 24}}, stored),
          narrow_case("expansion", DType::BF16, Conv{Window::plain(2)},
                      {{1, 32, 32, 16}, {72, 1, 1, 16}}, column_sums),
          narrow_case("dilated", DType::F16, Conv{{{1}, {3}, {3}, {3}}},
                      {{2, 530, 32}, {32, 3, 32}}, silu),
          narrow_case("gradient", DType::F16,
                      ConvGradInput{{{1, 1}, {1, 2}, {1, 0}, {0, 1}}, 1, {2, 8, 24, 23}},
                      {{2, 23, 22, 24}, {24, 3, 2, 8}}, column_sums),
          narrow_case("volume", DType::F16, Conv{Window::plain(3, 1)},
                      {{1, 9, 10, 11, 12}, {8, 2, 3, 2, 12}}, stored),
          narrow_case("matrices", DType::F16, MatMul{{.bias = true}}, {{2100, 20}, {20, 40}, {40}},
                      silu)};
}

}  // namespace netlap::test
