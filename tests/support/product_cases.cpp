#include "tests/support/product_cases.h"

#include "graph/candidates/candidate.h"
#include "graph/ir/builder.h"
#include "ops/primitives/matmul.h"

namespace netlap::test {
namespace {

using Head = Value (*)(Builder&, Value);
using Tail = Values (*)(Builder&, Value);

Values stored(Builder& /*b*/, Value y) { return {y}; }
Values silu(Builder& b, Value y) { return {b.mul(y, b.apply(Fn::Sigmoid, {y}))}; }

Values column_sums(Builder& b, Value y) {
  Axes rows = all_axes(b.rank(y));
  rows.pop_back();
  return {b.neg(y), b.sum(b.mul(b.widen(y), b.widen(y)), rows)};
}

/// The `operands` of a convolution are given with their channels last.
Case product_case(std::string name, DType dtype, const Op& op, const std::vector<Shape>& operands,
                  Tail tail, Head head = nullptr) {
  Builder b;
  Values inputs;
  for (const Shape& shape : operands) {
    Value input = b.input(std::to_string(inputs.size()), {dtype, shape});
    if (head && inputs.empty()) input = head(b, input);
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
  return {product_case("stem", DType::F16, Conv{halving, 1, {.bias = true}},
                       {{3, 44, 37, 4}, {16, 3, 3, 4}, {16}}, silu),
          product_case("residual", DType::F16, Conv{Window::plain(2), 1, {true, true, Fn::Relu}},
                       {{2, 23, 25, 72}, {24, 1, 1, 72}, {24}, {2, 23, 25, 24}}, stored),
          product_case("expansion", DType::BF16, Conv{Window::plain(2)},
                       {{1, 32, 32, 16}, {72, 1, 1, 16}}, column_sums),
          product_case("dilated", DType::F16, Conv{{{1}, {3}, {3}, {3}}},
                       {{2, 530, 32}, {32, 3, 32}}, silu),
          product_case("gradient", DType::F16,
                       ConvGradInput{{{1, 1}, {1, 2}, {1, 0}, {0, 1}}, 1, {2, 8, 24, 23}},
                       {{2, 23, 22, 24}, {24, 3, 2, 8}}, column_sums),
          product_case("volume", DType::F16, Conv{Window::plain(3, 1)},
                       {{1, 9, 10, 11, 12}, {8, 2, 3, 2, 12}}, stored),
          product_case("matrices", DType::F16, MatMul{{.bias = true}}, {{2100, 20}, {20, 40}, {40}},
                       silu)};
}

std::vector<Case> expanding_cases() {
  return {product_case("residual", DType::F16, Conv{Window::plain(2), 1, {true, true, Fn::Relu}},
                       {{2, 33, 35, 24}, {72, 1, 1, 24}, {72}, {2, 33, 35, 72}}, stored),
          product_case("two_chunks", DType::BF16, MatMul{}, {{2100, 40}, {40, 120}}, silu),
          product_case("window", DType::F16, Conv{Window::plain(2, 1), 1, {.bias = true}},
                       {{1, 44, 37, 4}, {40, 3, 3, 4}, {40}}, silu)};
}

std::vector<Case> halo_cases() {
  const Window same = Window::plain(2, 1);
  return {product_case("two_k_tiles", DType::F16, Conv{same, 1, {true, true, Fn::Relu}},
                       {{3, 19, 21, 80}, {32, 3, 3, 80}, {32}, {3, 19, 21, 32}}, stored),
          product_case("two_column_tiles", DType::BF16, Conv{same},
                       {{6, 14, 14, 16}, {72, 3, 3, 16}}, column_sums),
          product_case("wide_image", DType::F16, Conv{same, 1, {.bias = true}},
                       {{1, 4, 300, 40}, {8, 3, 3, 40}, {8}}, silu),
          product_case("strided", DType::F16, Conv{{{2, 2}, {1, 1}, {0, 1}, {0, 0}}},
                       {{9, 23, 22, 24}, {24, 3, 2, 24}}, stored),
          product_case("dilated", DType::F16, Conv{{{1}, {5}, {5}, {5}}},
                       {{2, 530, 32}, {16, 3, 32}}, silu),
          product_case("groups", DType::F16, Conv{Window::plain(1, 1), 4},
                       {{11, 95, 96}, {96, 3, 24}}, column_sums),
          product_case("gradient", DType::F16,
                       ConvGradInput{{{1, 1}, {1, 2}, {1, 1}, {1, 1}}, 2, {2, 48, 24, 23}},
                       {{2, 24, 23, 32}, {32, 3, 2, 24}}, column_sums),
          product_case("volume", DType::F16, Conv{Window::plain(3)},
                       {{1, 12, 12, 11, 16}, {16, 2, 3, 2, 16}}, stored)};
}

std::vector<Case> wide_cases() {
  return {product_case("residual", DType::F16, MatMul{{true, true}},
                       {{140, 200}, {200, 384}, {384}, {140, 384}}, stored),
          product_case("sums", DType::BF16, MatMul{}, {{400, 128}, {128, 200}}, column_sums),
          product_case("window", DType::F16, Conv{Window::plain(1, 1), 1, {.bias = true}},
                       {{2, 70, 48}, {256, 3, 48}, {256}}, silu)};
}

std::vector<Case> split_cases() {
  return {product_case("residual", DType::F16, Conv{Window::plain(2, 1), 1, {true, true, Fn::Relu}},
                       {{1, 9, 8, 200}, {72, 3, 3, 200}, {72}, {1, 9, 8, 72}}, stored),
          product_case("sums", DType::BF16, MatMul{}, {{70, 2056}, {2056, 72}}, column_sums),
          product_case("strided", DType::F16, Conv{{{2}, {1}, {5}, {5}}, 1, {.bias = true}},
                       {{2, 67, 136}, {96, 11, 136}, {96}}, silu),
          product_case("gradient", DType::F16, ConvGradInput{Window::plain(2, 1), 1, {2, 72, 7, 7}},
                       {{2, 7, 7, 256}, {256, 3, 3, 72}}, stored)};
}

std::vector<Case> prologue_cases() {
  // The first `channels` of a Concat's result, as in DenseNet.
  const Head norm_of_slice = [](Builder& b, Value x) {
    constexpr int64_t kChannels = 136;
    const auto of_channel = [&](const char* name) {
      return b.input(name, {DType::F32, {kChannels}});
    };
    const Value scaled = b.mul(b.widen(b.slice(x, 3, 8, kChannels)), of_channel("scale"));
    return b.cast(b.apply(Fn::Relu, {b.add(scaled, of_channel("shift"))}), b.dtype(x));
  };
  const Head excited = [](Builder& b, Value x) {
    const Shape shape = b.shape(x);
    return b.mul(silu(b, x)[0], b.input("gate", {b.dtype(x), {shape[0], 1, 1, shape[3]}}));
  };
  // It is not zero for the zeros that lie beyond the matrix.
  const Head gated = [](Builder& b, Value x) {
    return b.mul(b.input("gate", b.type(x)), b.exp(x));
  };
  return {product_case("norm", DType::F16, Conv{Window::plain(2), 1, {true, false, Fn::Relu}},
                       {{3, 13, 17, 160}, {128, 1, 1, 136}, {128}}, stored, norm_of_slice),
          product_case("squeeze_excite", DType::F16, Conv{Window::plain(2), 1, {true, true}},
                       {{9, 7, 7, 200}, {160, 1, 1, 200}, {160}, {9, 7, 7, 160}}, stored, excited),
          product_case("gate", DType::BF16, MatMul{}, {{300, 72}, {72, 104}}, column_sums, gated)};
}

}  // namespace netlap::test
