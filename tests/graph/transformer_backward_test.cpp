// The launches of a transformer's backward pass on a GPU, and their numbers.
#include <gmock/gmock.h>

#include "graph/autodiff/gradients.h"
#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using enum DType;

Value input(Builder& b, DType dtype, const Shape& shape) {
  return b.input(std::to_string(b.graph().inputs.size()), {dtype, shape});
}

/// Its outputs are `y` and the gradients of `sources`.
Graph with_gradients(Builder b, Value y, const Values& sources) {
  b.output("y", y);
  for (const Value gradient : add_gradients(b, y, input(b, b.dtype(y), b.shape(y)), sources)) {
    b.output("", gradient);
  }
  return std::move(b).finish();
}

class TransformerBackward : public test::OnEveryDevice {
 protected:
  /// "Op detail" for each launch of that phase.
  std::vector<std::string> launches(const Graph& graph, Phase phase) const {
    std::vector<std::string> names;
    for (const Launch& launch : compile(graph, {.tune = false}).launches) {
      if (launch.info.origin.phase() != phase) continue;
      names.push_back(launch.info.op + " " + launch.info.detail);
    }
    return names;
  }
};

Graph layer_norm_after_bias(int64_t rows, int64_t width) {
  Builder b;
  const Values in = {input(b, F16, {2, rows, width}), input(b, F32, {1, 1, width}),
                     input(b, F32, {1, 1, width}), input(b, F32, {1, 1, width})};
  const Value y = b.emit(Norm{{2}}, {b.add(b.widen(in[0]), in[1]), in[2], in[3]});
  const Value rounded = b.cast(y, F16);
  return with_gradients(std::move(b), rounded, in);
}

TEST_P(TransformerBackward, SumsTheRowsAndColumnsOfALayerNormInOneLaunch) {
  for (const int64_t width : {40, 264}) {
    const Graph graph = layer_norm_after_bias(1031, width);
    EXPECT_THAT(launches(graph, Phase::Backward), testing::SizeIs(1));
    expect_matches_interpreter(graph, 1e-3);
  }
  EXPECT_THAT(launches(layer_norm_after_bias(100, 40), Phase::Backward), testing::SizeIs(2));
}

/// The projection is split in `parts`, of which the first three are q, k and v.
Graph packed_attention(int64_t parts) {
  Builder b;
  const Value packed = input(b, F16, {2, 70, parts * 48});
  Values heads;
  for (int64_t i = 0; i < 3; ++i) {
    heads.push_back(b.swap_axes(b.reshape(b.slice(packed, 2, 48 * i, 48), {2, 70, 3, 16}), 1, 2));
  }
  const Value y = b.emit(Attention{.scale = 0.5, .with_statistics = true}, heads);
  return with_gradients(std::move(b), y, {packed});
}

TEST_P(TransformerBackward, WritesAttentionsGradientsIntoThePackedProjections) {
  const Graph graph = packed_attention(3);
  EXPECT_THAT(launches(graph, Phase::Backward),
              testing::Not(testing::Contains(testing::HasSubstr("pad"))));
  EXPECT_THAT(launches(packed_attention(4), Phase::Backward),
              testing::Contains(testing::HasSubstr("pad")));
  expect_matches_interpreter(graph, 3e-3, {.tune = false});
  // The spot check must cope with the gaps between the rows.
  for (const Launch& launch : Compiler(backend(), {}).compile(graph).launches) {
    if (launch.info.op != "AttentionGrad") continue;
    EXPECT_FALSE(launch.outputs[0].view.is_dense());
    for (const Measurement& engine : launch.info.engine_choice.candidates) {
      EXPECT_EQ(engine.rejected, "") << engine.name;
    }
  }
}

TEST_P(TransformerBackward, StoresTheSlopeOfGeluInPlaceOfItsOperand) {
  for (const Fn fn : {Fn::Gelu, Fn::GeluTanh}) {
    const auto layer = [&](DType dtype) {
      Builder b;
      const Value x = input(b, F16, {30, 16});
      const Value y =
          b.apply(fn, {b.matmul(b.cast(x, dtype), b.cast(input(b, F16, {16, 24}), dtype))});
      const Value rounded = b.cast(y, F16);
      return with_gradients(std::move(b), rounded, {x});
    };
    EXPECT_THAT(launches(layer(F16), Phase::Forward),
                testing::Contains(testing::HasSubstr("slope")));
    // In FP32 the slope is spelled out, in the backward pass.
    const std::vector<Tensor> inputs = test::random_inputs(layer(F16));
    EXPECT_LT(relative_error(run(layer(F16), inputs)[1], test::interpret(layer(F32), inputs)[1]),
              1e-3);
  }
}

INSTANTIATE_TEST_SUITE_P(, TransformerBackward, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
