#include "tests/support/depthwise_cases.h"

#include <functional>

#include "graph/candidates/candidate.h"

namespace netlap::test {
namespace {

using Result = ConvProblem::Result;

double tolerance_of(DType dtype) {
  if (dtype == DType::F32) return 1e-5;
  return dtype == DType::F16 ? 1e-3 : 1e-2;
}

Window halving(int64_t pad) { return {{2, 2}, {1, 1}, {pad, pad}, {pad, pad}}; }

Value input(Builder& b, DType dtype, const Shape& shape) {
  return b.input(std::to_string(b.graph().size()), {dtype, shape});
}

/// `tail` gets the result as [N, positions..., C].
Case chain(const ConvCase& conv, Result result, DType dtype,
           const std::function<Values(Builder&, Value)>& tail) {
  Builder b;
  Shape y = conv.window.output_shape(conv.x, spatial(conv.w));
  y[1] = conv.w[0];
  const bool is_forward = result == Result::Y;
  Values inputs = {input(b, dtype, is_forward ? conv.x : y), input(b, dtype, conv.w)};
  if (is_forward) inputs.push_back(input(b, dtype, {conv.w[0]}));
  b.set_origin(Origin({"conv", "Conv"}));
  const Value product = b.emit(is_forward ? Op(Conv{conv.window, conv.groups, {.bias = true}})
                                          : Op(ConvGradInput{conv.window, conv.groups, conv.x}),
                               inputs);
  b.set_origin({});
  for (const Value output : tail(b, to_channels_last(b, product))) {
    b.output(std::to_string(b.graph().outputs.size()), output);
  }
  // The tail rounds once more than the convolution alone.
  return {conv.name, std::move(b).finish(), 2 * tolerance_of(dtype)};
}

Value silu(Builder& b, Value x) { return b.mul(x, b.apply(Fn::Sigmoid, {x})); }

}  // namespace

std::vector<Case> depthwise_cases() {
  const std::vector<std::pair<ConvCase, DType>> layers = {
      {{"strided", {3, 72, 15, 18}, {72, 1, 5, 5}, halving(2), 72}, DType::F16},
      {{"small_image", {5, 40, 7, 7}, {40, 1, 7, 7}, Window::plain(2, 3), 40}, DType::BF16},
      {{"odd_channels", {2, 7, 11, 13}, {7, 1, 3, 2}, {{1, 3}, {2, 2}, {0, 3}, {4, 1}}, 7},
       DType::F16},
      {{"long_causal", {2, 6, 150}, {6, 1, 67}, {{1}, {1}, {66}, {0}}, 6}, DType::F32},
      {{"multiplier",
        {2, 4, 4, 5, 6},
        {12, 1, 3, 3, 3},
        {{2, 1, 1}, {1, 1, 2}, {1, 1, 2}, {1, 1, 2}},
        4},
       DType::F32},
      {{"groups_of_four", {2, 24, 9, 14}, {24, 4, 3, 3}, {{2, 1}, {1, 2}, {1, 2}, {0, 2}}, 6},
       DType::F16},
      {{"uneven_groups", {2, 24, 9, 10}, {12, 4, 3, 3}, Window::plain(2, 1), 6}, DType::F16}};
  std::vector<Case> cases;
  for (const auto& [conv, dtype] : layers) {
    for (const auto& [result, role] :
         {std::pair{Result::Y, " y"}, {Result::X, " dx"}, {Result::W, " dw"}}) {
      cases.push_back({conv.name + role, conv.graph(result, dtype), tolerance_of(dtype)});
    }
  }
  return cases;
}

std::vector<Case> depthwise_chain_cases() {
  const auto activation = [](Builder& b, Value y) { return Values{b.apply(Fn::Gelu, {y})}; };
  const auto squeeze = [](Builder& b, Value y) {
    const Value activated = silu(b, y);
    return Values{activated, b.mul(b.sum(b.widen(activated), {1, 2}), 0.25)};
  };
  const auto statistics = [](Builder& b, Value y) {
    const Value wide = b.widen(y);
    return Values{b.neg(y), b.sum(wide, {0, 1, 2}), b.sum(b.mul(wide, wide), {0, 1, 2})};
  };
  const auto gradient = [](Builder& b, Value dy) {
    const Value x = input(b, b.dtype(dy), b.shape(dy));
    const Value dx = b.mul(dy, silu(b, x));
    return Values{dx, b.sum(b.mul(b.widen(dx), b.widen(x)), {0, 1, 2})};
  };
  const Window same = Window::plain(2, 1);
  return {
      chain({"activation", {2, 20, 33}, {20, 1, 9}, Window::plain(1, 4), 20}, Result::Y,
            DType::BF16, activation),
      chain({"squeeze", {3, 48, 7, 6}, {48, 1, 3, 3}, same, 48}, Result::Y, DType::F16, squeeze),
      chain({"squeeze_large", {2, 16, 45, 50}, {16, 1, 3, 3}, same, 16}, Result::Y, DType::F16,
            squeeze),
      chain({"statistics", {3, 24, 11, 19}, {24, 1, 5, 5}, Window::plain(2, 2), 24}, Result::Y,
            DType::F16, statistics),
      chain({"gradient", {4, 24, 21, 18}, {24, 1, 5, 5}, halving(2), 24}, Result::X, DType::F16,
            gradient)};
}

}  // namespace netlap::test
