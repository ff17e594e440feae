// Attention on every device. tests/python/test_attention.py compares it with PyTorch.
#include "ops/primitives/attention.h"

#include <cmath>
#include <limits>

#include "graph/autodiff/gradients.h"
#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "ops/primitives/norm.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();

class Attentions : public test::OnEveryDevice {};

Value input(Builder& b, DType dtype, const Shape& shape) {
  return b.input(std::to_string(b.graph().inputs.size()), {dtype, shape});
}

Graph with_outputs(Builder b, const Values& values) {
  for (const Value value : values) b.output(std::to_string(b.graph().outputs.size()), value);
  return std::move(b).finish();
}

/// Forward and backward, on slices of one projection. A bias hides all from the first query.
Graph attention(const Attention& op, DType dtype, int64_t queries, int64_t keys, int64_t size) {
  Builder b;
  const Value both = b.swap_axes(input(b, dtype, {2, keys, 6, size}), 1, 2);
  const Value q = b.swap_axes(input(b, dtype, {2, queries, 3, size}), 1, 2);
  Values inputs = {q, b.slice(both, 1, 0, 3), b.slice(both, 1, 3, 3)};
  if (op.biased) {
    const Shape shape = {2, 1, queries, keys};
    const Value hidden = b.less_equal(b.iota(shape, 2), b.iota(shape, 3));
    inputs.push_back(
        b.where(hidden, -std::numeric_limits<double>::infinity(), input(b, dtype, shape)));
  }
  const Values forward = b.emit_all(op, inputs);
  inputs.insert(inputs.end(), {forward[0], forward[1], input(b, dtype, b.shape(q))});
  Values results = b.emit_all(AttentionGrad{op}, inputs);
  results.push_back(forward[0]);
  return with_outputs(std::move(b), results);
}

TEST_P(Attentions, MatchTheirSpelledOutForm) {
  expect_matches_interpreter(attention({0.5, true, false, true}, DType::F32, 5, 7, 3), 1e-5);
  expect_matches_interpreter(attention({0.5, true, false, true}, DType::F16, 5, 7, 24), 3e-3);
  if (GetParam() != "gpu") return;
  expect_matches_interpreter(attention({0.5, true, false, true}, DType::BF16, 70, 70, 32), 2e-2);
  expect_matches_interpreter(attention({0.25, false, true, true}, DType::F16, 37, 149, 64), 3e-3);
}

TEST_P(Attentions, MatchTheirSpelledOutFormOverSeveralBlocksOfQueries) {
  if (GetParam() != "cpu") GTEST_SKIP() << "only the CPU fuses attention in FP32";
  for (const auto& [queries, keys] : {std::pair(203, 131), std::pair(30, 700)}) {
    for (const bool causal : {false, true}) {
      const Attention op{0.3, causal};
      Builder b;
      const Value both = b.swap_axes(input(b, DType::F32, {2, keys, 3, 29}), 1, 2);
      const Values inputs = {input(b, DType::F32, {2, 3, queries, 12}), b.slice(both, 3, 0, 12),
                             b.slice(both, 3, 12, 17)};
      const Value y = b.emit(op, inputs);
      const Graph graph = with_outputs(std::move(b), {y});
      const auto op_of = [](const Launch& launch) { return launch.info.op; };
      EXPECT_EQ(std::ranges::count(compile(graph).launches, "Attention", op_of), 1);
      expect_matches_interpreter(graph, 1e-5);
    }
  }
}

TEST_P(Attentions, TakeOneRowOfBiasForAllQueries) {
  if (!backend()->target().is_gpu) GTEST_SKIP() << "the CPU fuses no attention with a bias";
  Builder b;
  Values inputs;
  for (const int64_t length : {150, 136, 136})
    inputs.push_back(input(b, DType::F16, {3, 2, length, 16}));
  const Value bias = input(b, DType::F16, {3, 1, 1, 136});
  inputs.push_back(b.where(b.less(bias, -0.5), -kInfinity, bias));
  const Attention op{.scale = 0.5, .biased = true, .with_statistics = true};
  const Values forward = b.emit_all(op, inputs);
  inputs.insert(inputs.end(), {forward[0], forward[1], input(b, DType::F16, b.shape(forward[0]))});
  Values results = b.emit_all(AttentionGrad{op}, inputs);
  results.push_back(forward[0]);
  const Graph graph = with_outputs(std::move(b), results);
  // Without tuning, the library's first engine runs.
  expect_matches_interpreter(graph, 3e-3, {.tune = false});
  for (const Launch& launch : compile(graph, {.tune = false}).launches) {
    if (!launch.info.op.starts_with("Attention")) continue;
    EXPECT_EQ(launch.inputs[Attention::kBiasInput].view.shape[2], 1);
    EXPECT_FALSE(launch.info.engine.starts_with("wgmma")) << launch.info.engine;
  }
}

/// Two heads of keys and values for six of queries, repeated as transformers' `repeat_kv` does.
Graph grouped_attention(DType dtype, int64_t queries) {
  constexpr int64_t kKeys = 150;
  Builder b;
  const auto repeated = [&] {
    const Value heads = b.unsqueeze(input(b, dtype, {2, 2, kKeys, 16}), 2);
    return b.reshape(b.broadcast(heads, {2, 2, 3, kKeys, 16}), {2, 6, kKeys, 16});
  };
  const Value q = input(b, dtype, {2, 6, queries, 16});
  const Value k = b.mul(repeated(), input(b, dtype, {2, 1, kKeys, 1}));
  const Value v = repeated();
  b.set_origin(Origin({"attention", "Attention"}));
  const Value y = b.emit(Attention{0.5}, {q, k, v});
  return with_outputs(std::move(b), {y});
}

TEST_P(Attentions, ReadGroupedHeadsWithoutRepeatingThem) {
  const Target target = backend()->target();
  std::vector<std::pair<int64_t, std::vector<Pin>>> cases = {{200, {}}};
  if (target.is_gpu) cases.push_back({1, {{"attention", "decode"}}});
  if (target.is_gpu) cases.push_back({70, {{"attention", "plain"}}});
  if (target.features.wgmma) cases.push_back({70, {{"attention", "wgmma-flash"}}});
  for (const auto& [queries, pins] : cases) {
    const Graph graph = grouped_attention(target.is_gpu ? DType::F16 : DType::F32, queries);
    const CompileOptions options{.tune = false, .pins = pins};
    const std::vector<Launch> launches = compile(graph, options).launches;
    const auto attention =
        std::ranges::find(launches, "Attention", [](const Launch& x) { return x.info.op; });
    ASSERT_NE(attention, launches.end());
    EXPECT_EQ(attention->inputs[1].view.shape[1], 2);
    expect_matches_interpreter(graph, target.is_gpu ? 3e-3 : 1e-5, options);
  }
}

/// What a model has to make its mask from.
struct Hidden {
  Value future;  ///< [Q, K]
  Value padded;  ///< [B, 1, 1, K]
  Value either;
};

/// Turns scores into weights.
using Weighing = std::function<Value(Builder&, Value, const Hidden&)>;

Value softmax(Builder& b, Value x) { return b.emit(Softmax{3}, {x}); }
Value additive(Builder& b, Value hidden, double number) {
  return b.where(hidden, b.scalar(number, DType::F32), 0.0);
}

Weighing adding(double number) {
  return [=](Builder& b, Value s, const Hidden& is) {
    return softmax(b, b.add(s, additive(b, is.either, number)));
  };
}

Weighing filling(double number) {
  return [=](Builder& b, Value s, const Hidden& is) {
    return softmax(b, b.where(is.either, number, s));
  };
}

/// As the old GPT-2 has it. A hidden row then has both filled scores and absorbed ones.
Value filling_and_adding(Builder& b, Value s, const Hidden& is) {
  return softmax(b, b.add(b.where(is.future, kLowest, s), additive(b, is.padded, kLowest)));
}

Value safe_softmax(Builder& b, Value s, const Hidden& is) {
  const Value weights = adding(-kInfinity)(b, s, is);
  return b.where(b.logical_not(b.equal(weights, weights)), 0.0, weights);
}

constexpr int64_t kLength = 6;

const Shape kLearnedBias = {kLength, kLength};

Value learned_bias(Builder& b, Value s, const Hidden& is) {
  return adding(-1e9)(b, b.add(s, input(b, DType::F32, kLearnedBias)), is);
}

Weighing with_dropout(const Weighing& weigh) {
  return [=](Builder& b, Value s, const Hidden& is) {
    const Value kept = b.less(-0.5, input(b, DType::F32, b.shape(s)));
    return b.where(kept, b.mul(weigh(b, s, is), 4.0 / 3), 0.0);
  };
}

/// Spelled out in FP32. Its inputs are q, k, v, dy and the amount of left padding of each sequence.
Graph left_padded(const Weighing& weigh) {
  Builder b;
  Values in;
  for (int i = 0; i < 4; ++i) in.push_back(input(b, DType::F32, {2, 1, kLength, 16}));
  Hidden is{b.less(b.iota({kLength, kLength}, 0), b.iota({kLength, kLength}, 1)),
            b.less(b.iota({1, 1, 1, kLength}, 3), input(b, DType::I64, {2, 1, 1, 1}))};
  is.either = b.apply(Fn::Or, {is.future, is.padded});
  const Value y = b.matmul(weigh(b, b.matmul(in[0], b.swap_axes(in[1], 2, 3)), is), in[2]);
  return with_outputs(std::move(b), {y});
}

std::vector<Tensor> left_padded_inputs(const Graph& graph) {
  std::vector<Tensor> inputs = test::random_inputs(graph);
  inputs[4] = Tensor::of<int64_t>({2, 1, 1, 1}, {1, 3});
  return inputs;
}

Graph with_gradients(Graph graph) {
  keep_for_gradients(graph);
  const Values in = graph.inputs;
  const Value y = graph.outputs[0].value;
  Builder b(std::move(graph));
  Values sources = {in[0], in[1], in[2]};
  if (b.shape(in.back()) == kLearnedBias) sources.push_back(in.back());
  const Values gradients = add_gradients(b, y, in[3], sources);
  return with_outputs(std::move(b), gradients);
}

TEST_P(Attentions, KeepTheValuesAndGradientsOfHiddenRows) {
  const std::vector<Weighing> all = {adding(-1e4),
                                     adding(-1e9),
                                     adding(kLowest),
                                     filling(-1e9),
                                     filling_and_adding,
                                     safe_softmax,
                                     with_dropout(filling_and_adding),
                                     with_dropout(safe_softmax),
                                     learned_bias};
  for (const Weighing& weigh : all) {
    const Graph spelled = left_padded(weigh);
    SCOPED_TRACE(to_string(spelled));
    const std::vector<Tensor> inputs = left_padded_inputs(spelled);
    const std::vector<Tensor> expected = test::interpret(with_gradients(spelled), inputs);
    const Graph recognised = prepare(spelled, {.precision = Precision::Fp16});
    ASSERT_EQ(recognised.count<Attention>(), 1);
    const std::vector<Tensor> actual = run(with_gradients(recognised), inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(relative_error(actual[i], expected[i]), 3e-3) << "output " << i;
    }
  }
}

TEST_P(Attentions, GiveNanOnlyWhereTheModelDoes) {
  for (const double filler : {-1e9, -kInfinity}) {
    const Graph graph = left_padded(filling(filler));
    std::vector<Tensor> inputs = left_padded_inputs(graph);
    // One key that is padding, and one that only the last two queries see.
    inputs[1].values<float>()[0] = inputs[1].values<float>()[(kLength + 4) * 16] = NAN;
    const std::vector<float> expected = test::interpret(graph, inputs)[0].to_vector<float>();
    const std::vector<float> actual =
        run(graph, inputs, {.precision = Precision::Fp16})[0].to_vector<float>();
    const auto is_nan = [](float x) { return std::isnan(x); };
    ASSERT_EQ(std::ranges::count_if(expected, is_nan), 16 * (std::isinf(filler) ? 6 : 2));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(is_nan(expected[i]) ? is_nan(actual[i])
                                      : std::abs(actual[i] - expected[i]) < 3e-3)
          << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
  }
}

TEST_P(Attentions, NeedNoExtraLaunchForABiasOfZeroOrMinusInfinity) {
  if (GetParam() == "cpu") GTEST_SKIP() << "the CPU fuses no attention gradient";
  const auto count = [&](const Weighing& weigh, std::string_view op) {
    const Graph graph = with_gradients(prepare(left_padded(weigh), {.precision = Precision::Fp16}));
    const Program program = compile(graph, {.tune = false});
    return std::ranges::count_if(program.launches,
                                 [&](const Launch& launch) { return launch.info.op == op; });
  };
  EXPECT_EQ(count(safe_softmax, "AttentionGrad"), 1);
  EXPECT_EQ(count(safe_softmax, "HiddenRowsGrad"), 0);
  EXPECT_EQ(count(adding(-1e9), "AttentionGrad"), 1);
  EXPECT_EQ(count(adding(-1e9), "HiddenRowsGrad"), 1);
}

TEST(FusedAttention, ABiasWithItsHeadsLastGetsAlignedRows) {
  Builder b;
  const Value q = b.input("q", {DType::F16, {4, 3, 49, 32}});
  const Value table = b.input("table", {DType::F16, {1, 49, 49, 3}});
  b.output("y", b.emit(Attention{.scale = 0.2, .biased = true},
                       {q, q, q, b.transpose(table, {0, 3, 1, 2})}));
  const Program program = Compiler(test::emulated_gpu(), {}).outline(std::move(b).finish());
  const auto launch = std::ranges::find(program.launches, "Attention",
                                        [](const Launch& one) { return one.info.op; });
  ASSERT_NE(launch, program.launches.end());
  EXPECT_EQ(launch->inputs[Attention::kBiasInput].view.strides[2], 56);
}

NETLAP_ON_EVERY_DEVICE(Attentions);

}  // namespace
}  // namespace netlap
