#include <gmock/gmock.h>

#include "graph/candidates/candidate.h"
#include "graph/ir/quantized.h"
#include "graph/passes/fold_quantization.h"
#include "graph/prepare.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/quantize.h"
#include "tests/support/devices.h"
#include "tests/support/quantized_cases.h"

namespace netlap {
namespace {

using test::Format;
using test::quantized_weights;
using test::rounded;
using testing::HasSubstr;

/// As ONNX Runtime's quantiser writes the result of a ReLU.
constexpr Format kPositive{DType::I8, -128};
constexpr double kTolerance = 1e-2;  // a flipped rounding moves many later ones

Value conv(Builder& b, Value x, int64_t filters, int64_t size, int64_t groups = 1) {
  const Value w = quantized_weights(b, {filters, b.shape(x)[1] / groups, size, size}, 0);
  return b.emit(Conv{Window::plain(2, size / 2), groups}, {x, w});
}

Value image(Builder& b, int64_t channels, Format format = {}) {
  return rounded(b, b.input("x", {DType::F32, {2, channels, 10, 10}}), format);
}

/// Convolution, pooling, a residual block and a classifier.
Graph small_network() {
  Builder b;
  const Pool halving{Pool::Kind::Max, {2, 2}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}};
  Value x = rounded(b, b.relu(conv(b, image(b, 16), 32, 3)), kPositive);
  x = rounded(b, b.emit(halving, {x}), kPositive);
  const Value inner = rounded(b, b.relu(conv(b, x, 16, 1)), kPositive);
  x = rounded(b, b.relu(b.add(conv(b, inner, 32, 3), x)), kPositive);
  x = rounded(b, b.reshape(x, {2, 800}), kPositive);
  b.output("y", b.matmul(x, quantized_weights(b, {800, 16}, 1)));
  return std::move(b).finish();
}

class Quantization : public test::OnEveryDevice {
 protected:
  std::string notes_of(const Graph& graph) const {
    std::string notes;
    for (const Launch& launch : compile(graph).launches) {
      if (launch.info.note.starts_with(kRunsInFloats)) notes += launch.info.note;
    }
    return notes;
  }
};

TEST(QuantizedGraph, KeepsActivationsIn8BitsBetweenLayers) {
  const Graph graph = prepare(small_network(), {});
  int products = 0;
  for (const Node& node : graph.nodes) {
    products += is_quantized_product(graph, node) ? 1 : 0;
    if (node.as<Pool>()) {
      EXPECT_EQ(node.types[0].dtype, DType::U8);
    }
  }
  EXPECT_EQ(products, 4);
  // Only the input and the residual sum have conversions of their own.
  EXPECT_EQ(graph.count<Quantize>(), 2) << to_string(graph);
  EXPECT_EQ(graph.count<Dequantize>(), 1) << to_string(graph);
}

TEST(QuantizedGraph, KeepsAConversionToAnotherScale) {
  Builder b;
  b.output("y", rounded(b, b.reshape(image(b, 4), {2, 400}), {}, 0.5));
  EXPECT_EQ(prepare(std::move(b).finish(), {}).count<Quantize>(), 2);
}

TEST(QuantizedGraph, MergesProjectionsOfOneInput) {
  Builder b;
  const Value x = rounded(b, b.input("x", {DType::F32, {5, 32}}), {DType::I8, 9});
  for (const char* name : {"q", "k", "v"})
    b.output(name, b.matmul(x, quantized_weights(b, {32, 16}, 1)));
  const Graph graph = std::move(b).finish();
  const Graph merged = prepare(graph, {});
  EXPECT_EQ(merged.count<MatMul>(), 1);
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  EXPECT_LT(relative_error(test::interpret(merged, inputs)[2], test::interpret(graph, inputs)[2]),
            1e-5);
}

TEST_P(Quantization, NetworkMatchesTheFloatGraph) {
  expect_matches_interpreter(small_network(), kTolerance);
  expect_matches_interpreter(small_network(), kTolerance, {.precision = Precision::Fp16});
  if (!backend()->target().is_gpu || backend()->target().features.wgmma) {
    EXPECT_EQ(notes_of(small_network()), "");
  }
}

TEST_P(Quantization, DynamicScalesAreNotNarrowed) {
  Builder b;
  const Value x = b.mul(b.input("x", {DType::F32, {9, 64}}), 1e-2);
  const Value low = b.reduce(Fn::Min, x, {0, 1});
  const Value scale = b.div(b.sub(b.reduce(Fn::Max, x, {0, 1}), low), 255.0);
  const Value zero = round_to(b, b.neg(b.div(low, scale)), DType::U8);
  b.output("y", b.matmul(dequantize(b, quantize(b, x, scale, zero), scale, zero),
                         quantized_weights(b, {64, 32}, 1)));
  const Graph graph = std::move(b).finish();
  EXPECT_THAT(to_string(prepare(graph, {})), HasSubstr("MatMul(*scale +bias to f32)"));
  expect_matches_interpreter(graph, 1e-3);
  expect_matches_interpreter(graph, 3e-3, {.precision = Precision::Fp16});
}

TEST_P(Quantization, TiesRoundBeforeAnOddZeroPointIsAdded) {
  Builder b;
  const Value one = b.scalar(1, DType::F32);
  const Value x = dequantize(b, b.input("x", {DType::I8, {16, 16}}), one);
  const Value w = dequantize(b, b.constant(Tensor::full({DType::I8, {16, 16}}, 1)), one);
  b.output("y", quantize(b, b.matmul(x, w), b.scalar(2, DType::F32), b.scalar(3, DType::I8)));
  expect_matches_interpreter(std::move(b).finish(), 0);
}

TEST_P(Quantization, SaysWhyALayerRunsInFloats) {
  const auto expect_note = [&](const auto& make, const std::string& reason) {
    Builder b;
    b.output("y", rounded(b, make(b), {}, 3));
    const Graph graph = std::move(b).finish();
    EXPECT_THAT(notes_of(graph), HasSubstr(reason));
    expect_matches_interpreter(graph, kTolerance);
  };
  expect_note([](Builder& b) { return conv(b, image(b, 16), 16, 3, 16); }, "too few channels");
  expect_note([](Builder& b) { return conv(b, b.input("x", {DType::F32, {2, 16, 5, 5}}), 16, 1); },
              "its input is not quantised");
  expect_note(
      [](Builder& b) {
        return b.matmul(rounded(b, b.input("x", {DType::F32, {4, 32}}), {}),
                        quantized_weights(b, {32, 16}, 0));
      },
      "a scale varies along an axis that is summed over");
  if (!backend()->target().is_gpu) return;
  expect_note(
      [](Builder& b) {
        const Value y = rounded(b, conv(b, image(b, 3, {DType::I8, -14}), 16, 3), kPositive, 3);
        return b.emit(Pool{Pool::Kind::Max, {3, 3}, Window::plain(2, 1)}, {y});
      },
      "a multiple of 16 input channels, and it has 3");
}

TEST_P(Quantization, ZeroPointsOfBothOperandsOfAGroupedConvolution) {
  Builder b;
  const Value w = quantized_weights(b, {12, 8, 3, 3}, 0, {DType::U8, 140});
  b.output("y", b.emit(Conv{Window::plain(2, 1), 2}, {image(b, 16, {DType::U8, 100}), w}));
  expect_matches_interpreter(std::move(b).finish(), 1e-4);
}

NETLAP_ON_EVERY_DEVICE(Quantization);

}  // namespace
}  // namespace netlap
