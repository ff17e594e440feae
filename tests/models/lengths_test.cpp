#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>
#include <set>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "models/model.h"
#include "models/onnx/trace.h"
#include "models/onnx/writer.h"
#include "models/plans/capacities.h"
#include "ops/launch/open_backend.h"
#include "ops/primitives/attention.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/described_gpus.h"
#include "tests/support/devices.h"
#include "tests/support/sequence_models.h"

namespace netlap {
namespace {

using onnx::Size;
using test::sequence_inputs;
using test::sequence_model;
using testing::HasSubstr;
using Names = std::vector<std::string>;

/// Copies the elements that both shapes have.
void copy_corner(const Tensor& from, const Tensor& to, const Shape& corner) {
  Shape index(corner.size());
  do {
    to.values<float>()[View::row_major(to.type()).distance(index)] =
        from.values<float>()[View::row_major(from.type()).distance(index)];
  } while (advance(index, corner));
}

using Runner = std::function<std::vector<Tensor>(const Graph&, const std::vector<Tensor>&)>;

/// Runs a padded graph with `garbage` in the padding. Nothing if its guards refuse the inputs.
std::optional<Tensor> run_padded(const onnx::PaddedTrace& traced, const NamedTensors& inputs,
                                 double garbage, const Runner& run = test::interpret) {
  const std::optional<Shape> symbols = traced.extents.match(inputs);
  if (!symbols) return std::nullopt;
  const Graph& graph = traced.trace.graph;
  std::vector<Tensor> padded;
  for (const char* name : {"x", "other"}) {
    padded.push_back(Tensor::full(graph.type(graph.inputs[padded.size()]), garbage));
    copy_corner(inputs.at(name), padded.back(), inputs.at(name).shape());
  }
  Shape sizes = onnx::evaluate(traced.extents.device_sizes, *symbols);
  sizes.resize(onnx::kMostDeviceSizes);
  if (graph.inputs.size() > 2) padded.push_back(Tensor::of({onnx::kMostDeviceSizes}, sizes));
  const Tensor result({DType::F32, onnx::evaluate(traced.extents.outputs[0], *symbols)});
  copy_corner(run(graph, padded)[0], result, result.shape());
  return result;
}

Tensor run_exact(const Network& network, const NamedTensors& inputs) {
  return test::interpret(network.trace(inputs).graph, {inputs.at("x"), inputs.at("other")})[0];
}

void expect_same(const Tensor& found, const Tensor& expected) {
  ASSERT_EQ(found.shape(), expected.shape());
  const std::vector<float> values = expected.to_vector<float>();
  float largest = 1;
  for (const float value : values) largest = std::max(largest, std::fabs(value));
  EXPECT_THAT(found.to_vector<float>(),
              testing::Pointwise(testing::FloatNear(5e-5F * largest), values));
}

onnx::PaddedTrace trace_for(const Network& network, const NamedTensors& inputs, bool pads_batch) {
  onnx::InputAxes axes = {{"x", 1}, {"other", 1}};
  if (pads_batch) axes.insert({{"x", 0}, {"other", 0}});
  auto traced = onnx::trace_padded(network, {inputs, axes, [](int64_t n) { return n + n / 2; }});
  if (const auto* refusal = std::get_if<onnx::Refusal>(&traced)) fail("{}", refusal->reason);
  return std::get<onnx::PaddedTrace>(std::move(traced));
}

/// Traces at one shape and compares at many. Returns how many of those the graph served.
int compare_with_exact(const Names& layers, int64_t batch, int64_t time, bool pads_batch) {
  const Network network = sequence_model(layers);
  const onnx::PaddedTrace traced = trace_for(network, sequence_inputs(batch, time, 4), pads_batch);
  EXPECT_TRUE(traced.extents.match(sequence_inputs(batch, time, 4)));
  int served = 0;
  for (int64_t length = 1; length <= time + time / 2; ++length) {
    const int64_t rows = pads_batch ? 1 + length % (batch + 1) : batch;
    SCOPED_TRACE(fmt::format("{} traced at {}x{}, run at {}x{}", join(layers, " "), batch, time,
                             rows, length));
    const NamedTensors inputs = sequence_inputs(rows, length, 1 + length % 6);
    const std::optional<Tensor> found = run_padded(traced, inputs, length % 3 ? NAN : HUGE_VAL);
    if (found) expect_same(*found, run_exact(network, inputs));
    served += found ? 1 : 0;
  }
  return served;
}

Names random_layers(std::mt19937& random, int count) {
  const Names all = test::sequence_layers();
  Names layers;
  for (int i = 0; i < count; ++i) layers.push_back(all[random() % all.size()]);
  return layers;
}

TEST(Size, EqualsWhatAlgebraMakesEqual) {
  const Size n = Size::symbol(0);
  const Size m = Size::symbol(1);
  EXPECT_EQ((n + 1) * (m - 2) / (n + 1), m - 2);
  EXPECT_EQ((n * n - m * m) / (n + m), n - m);
  EXPECT_EQ((n + 3 - n).constant(), 3);
  EXPECT_EQ(((n - 10) / 4).at({3, 0}), -2);
  EXPECT_EQ((n / 2 * 2).at({5, 0}), 4);
  EXPECT_THROW((n * INT64_MAX).at({2, 0}), InputError);
}

TEST(Padding, ReachesNoLayer) {
  for (const std::string& layer : test::sequence_layers()) {
    EXPECT_GE(compare_with_exact({layer}, 1, 10, false), 4) << layer;
    EXPECT_GE(compare_with_exact({layer}, 2, 10, false), 4) << layer;
    EXPECT_GE(compare_with_exact({layer}, 2, 10, true), 1) << layer;
  }
}

TEST(Padding, ReachesNoRandomChainOfLayers) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  constexpr int kChains = 150;
  int served = 0;
  for (int i = 0; i < kChains; ++i) {
    const auto time = static_cast<int64_t>(2 + random() % 10);
    served += compare_with_exact(random_layers(random, 2 + i % 4), 1 + i % 2, time, i % 4 == 3);
  }
  EXPECT_GT(served, 4 * kChains);
}

TEST(Padding, ReachesNoGroupNormalization) {
  for (const auto& [opset, scales] : {std::pair(18, 2), {21, 6}}) {
    onnx::Writer w("groups", opset);
    const Names inputs = {w.input({"x", DType::F32}),
                          w.initializer("scale", random_uniform({DType::F32, {scales}}, 1)),
                          w.initializer("bias", random_uniform({DType::F32, {scales}}, 2))};
    w.input({"other", DType::F32});
    w.output(w.node("GroupNormalization", "norm", inputs, {{"num_groups", 2}}), {"y", DType::F32});
    const Network network = std::move(w).finish();
    const Tensor x = random_uniform({DType::F32, {2, 6, 5, 7}}, 3);
    const NamedTensors given = {{"x", x}, {"other", x}};
    const auto traced = onnx::trace_padded(
        network, {given, {{"x", 0}, {"x", 2}, {"x", 3}}, [](int64_t n) { return n + 3; }});
    expect_same(run_padded(std::get<onnx::PaddedTrace>(traced), given, NAN).value_or(x),
                run_exact(network, given));
  }
}

TEST(Padding, LeavesAttentionInTheFormThatFusedKernelsTake) {
  for (const char* layer : {"attention", "cross_attention"}) {
    const Graph graph = prepare(
        trace_for(sequence_model({layer}), sequence_inputs(2, 9, 4), false).trace.graph, {});
    ASSERT_EQ(graph.count<Attention>(), 1) << layer;
    for (const Node& node : graph.nodes) {
      EXPECT_FALSE(node.as<Attention>() && node.as<Attention>()->masked) << layer;
    }
  }
}

TEST(Padding, LeavesASpectrogramInFp32) {
  onnx::Writer w("front end");
  const std::string audio = w.input({"x", DType::F32, {{{1, ""}, {1, ""}, {{}, "samples"}}}});
  const std::string emphasis = w.initializer("emphasis", Tensor::of<float>({1, 1, 2}, {-0.97F, 1}));
  const std::string basis = w.initializer("basis", Tensor::full({DType::F32, {4, 1, 8}}, 0.3));
  const std::string parts =
      w.node("Conv", "stft", {w.node("Conv", "pre", {audio, emphasis}), basis});
  w.output(w.node("Log", "log", {w.node("Mul", "power", {parts, parts})}), {"y", DType::F32});
  const NamedTensors inputs = {{"x", Tensor::full({DType::F32, {1, 1, 50}}, 1)}};
  const auto traced =
      onnx::trace_padded(std::move(w).finish(), {inputs, {{"x", 2}}, [](int64_t) { return 64; }});
  const Graph graph =
      prepare(std::get<onnx::PaddedTrace>(traced).trace.graph, {.precision = Precision::Fp16});
  for (const Node& node : graph.nodes)
    EXPECT_NE(node.types[0].dtype, DType::F16) << to_string(node.op);
}

TEST(Padding, RowsOfZerosAreSkippedOnlyIfTheWeightsAreFinite) {
  for (const double corner : {1.0, HUGE_VAL}) {
    Builder b;
    const Tensor weights = random_uniform({DType::F32, {500, 64}}, 1);
    weights.values<float>()[0] = static_cast<float>(corner);
    const Value y = b.matmul(b.input("x", {DType::F32, {40, 500}}), b.constant(weights));
    b.output("y", b.add(y, b.constant(random_uniform({DType::F32, {64}}, 2))));
    const Graph graph = prepare(std::move(b).finish(), {});
    // Rows 7 to 30 are zero, apart from one last element.
    const Tensor x = random_uniform({DType::F32, {40, 500}}, 3);
    std::ranges::fill(x.values<float>().subspan(7 * 500, 24 * 500), 0);
    x.values<float>()[21 * 500 - 1] = 1;
    const std::shared_ptr<Backend> cpu = open_backend("cpu");
    Residents residents(cpu->device());
    const auto found = Executable(Compiler(cpu, {}).compile(graph), residents)
                           .run(std::array{x})[0]
                           .to_vector<float>();
    const std::vector<float> w = weights.to_vector<float>();
    const std::vector<float> bias = random_uniform({DType::F32, {64}}, 2).to_vector<float>();
    EXPECT_EQ(std::isnan(found[13 * 64]), std::isinf(corner));
    EXPECT_EQ(found[13 * 64 + 5], bias[5]);
    EXPECT_FLOAT_EQ(found[20 * 64 + 5], bias[5] + w[499 * 64 + 5]);
  }
}

class AnyLength : public test::OnEveryDevice {
 protected:
  /// A copy whose elements lie in the device's memory.
  NamedTensors uploaded(NamedTensors inputs) const {
    Device& device = backend()->device();
    for (auto& [name, value] : inputs) {
      const Memory memory = device.allocate(value.bytes());
      device.copy(memory.get(), value.data(), value.bytes());
      value = Tensor(value.type(), memory);
    }
    return inputs;
  }
};

TEST_P(AnyLength, GivesTheResultsOfTheExactShape) {
  const std::vector<Names> chains = {{"strided_conv", "group_norm", "attention", "reverse"},
                                     {"append", "lstm", "causal_attention", "ReduceMean"}};
  for (const Names& layers : chains) {
    const Network network = sequence_model(layers);
    const onnx::PaddedTrace traced = trace_for(network, sequence_inputs(2, 8, 4), false);
    const NamedTensors inputs = sequence_inputs(2, 9, 3);
    const Runner on_device = [&](const Graph& graph, const std::vector<Tensor>& padded) {
      return run(graph, padded, {.tune = false});
    };
    expect_same(run_padded(traced, inputs, NAN, on_device).value_or(inputs.at("other")),
                run_exact(network, inputs));
  }
}

TEST_P(AnyLength, SharesAPlanAmongLengths) {
  const Network network = sequence_model({"strided_conv", "instance_norm"});
  Model model(network, backend(), {.tune = false});
  model.set_lengths(Lengths::Varying);
  for (const auto& [batch, time] : {std::pair(2, 221), {2, 256}, {2, 203}, {40, 230}, {37, 225}}) {
    const NamedTensors inputs = sequence_inputs(batch, time, 5);
    const Results results = model.step(inputs, {"y"});
    EXPECT_TRUE(results.is_padded());
    expect_same(results.download("y"), run_exact(network, inputs));
    EXPECT_EQ(model.plans_made(), batch == 2 ? 1 : 2);
  }
}

TEST_P(AnyLength, ASingleCallOnAGpuGetsAPlanThatServesFarLongerInputs) {
  const Network network = sequence_model({"strided_conv", "instance_norm"});
  Model model(network, backend(), {.tune = false});
  model.set_lengths(Lengths::Once);
  model.hold("other", sequence_inputs(1, 1, 5).at("other"));
  for (const int64_t time : {20, 900}) {
    const NamedTensors inputs = sequence_inputs(1, time, 5);
    expect_same(model.step({{"x", inputs.at("x")}}, {"y"}).download("y"),
                run_exact(network, inputs));
  }
  EXPECT_EQ(model.plans_made(), GetParam() == "cpu" ? 2 : 1);
}

/// Runs both kinds of plan on the same draws. Returns how many calls had a plan for capacities.
int compare_models(Model& model, const Names& layers, const Shape& times) {
  Model exact(model.network(), "cpu");
  exact.set_lengths(Lengths::Exact);
  model.set_lengths(Lengths::Varying);
  int padded = 0;
  for (const int64_t time : times) {
    SCOPED_TRACE(fmt::format("{} at {}", join(layers, " "), time));
    const NamedTensors inputs = sequence_inputs(1, time, 3);
    const Results results = model.step(inputs, {"y"});
    expect_same(results.download("y"), exact.run(inputs)[0]);
    padded += results.is_padded() ? 1 : 0;
  }
  return padded;
}

TEST_P(AnyLength, MeasuresSizesThatDependOnData) {
  const Names layers = {"noise", "positive_steps", "durations", "reverse"};
  Model model(sequence_model(layers), backend(), {.tune = false});
  EXPECT_EQ(compare_models(model, layers, {20, 31, 31, 12}), 4);
  EXPECT_EQ(model.plans_made(), GetParam() == "cpu" ? 3 : 2)
      << "a front and a back segment, and on a CPU a smaller back one for the short input";
}

TEST_P(AnyLength, KeepsAnyNumberOfBoxesInOnePlan) {
  const Names layers = {"detection", "reverse"};
  Model model(sequence_model(layers), backend(), {.tune = false});
  model.set_lengths(Lengths::Varying);
  EXPECT_EQ(compare_models(model, layers, {31, 20, 9, 12}), 4);
  EXPECT_EQ(model.plans_made(), 1);
}

TEST_P(AnyLength, TakesInputsAndGivesResultsInDeviceMemory) {
  const Network network = sequence_model({"positive_steps", "reverse"});
  Model model(network, backend(), {.tune = false});
  model.set_lengths(Lengths::Varying);
  for (const int64_t time : {20, 19}) {
    const NamedTensors inputs = sequence_inputs(1, time, 3);
    const Results results = model.step(uploaded(inputs), {"y"}, Location::HostOrDevice);
    EXPECT_TRUE(results.is_padded());
    const TensorType& type = results.type("y");
    const DeviceTensor y(backend(), type, backend()->device().allocate(type.bytes()));
    results.copy_to("y", y.memory().get());
    expect_same(y.download(), run_exact(network, inputs));
  }
}

TEST_P(AnyLength, RerunsEveryShapeThatHasRun) {
  const Network network = sequence_model({"reverse"});
  Model model(network, backend(), {.tune = false});
  for (const int64_t time : {20, 21}) model.run(sequence_inputs(1, time, 3));
  EXPECT_EQ(model.rerun(uploaded(sequence_inputs(1, 22, 3))), nullptr);
  for (const int64_t time : {20, 21, 21}) {
    const NamedTensors inputs = sequence_inputs(1, time, 3);
    const std::shared_ptr<Executable> plan = model.rerun(uploaded(inputs));
    ASSERT_NE(plan, nullptr) << time;
    expect_same(plan->output(0), run_exact(network, inputs));
  }
  EXPECT_EQ(model.plans_made(), 3);
}

INSTANTIATE_TEST_SUITE_P(, AnyLength, testing::Values("cpu", "emulated_discrete", "gpu"),
                         [](const auto& device) { return device.param; });

/// With the libraries' own kernels, as the tuner picks them, and stale numbers in the padding.
TEST(GpuLengths, ReachNoTunedKernel) {
  if (!test::gpu()) GTEST_SKIP() << test::why_no_gpu();
  const Network network = sequence_model({"strided_conv", "lstm", "causal_attention"});
  for (const auto& [precision, tolerance] :
       {std::pair(Precision::Fp32, 1e-4), {Precision::Fp16, 1e-2}}) {
    Model model(network, test::gpu(), {.precision = precision});
    model.set_lengths(Lengths::Varying);
    NamedTensors spoiled = sequence_inputs(2, 250, 3);
    spoiled["x"] = Tensor::full(spoiled["x"].type(), NAN);
    model.run(spoiled);
    for (const int64_t time : {201, 256, 130}) {
      const NamedTensors inputs = sequence_inputs(2, time, 3);
      const Results results = model.step(inputs, {"y"});
      EXPECT_TRUE(results.is_padded());
      EXPECT_LT(relative_error(results.download("y"), run_exact(network, inputs)), tolerance)
          << time;
    }
  }
}

TEST(MeasuredSizes, ReachNoLayerAfterThem) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  for (const std::string& first : test::data_dependent_layers()) {
    for (const std::string& second : test::data_dependent_layers()) {
      const Names layers = {first, second, random_layers(random, 1)[0]};
      Model model(sequence_model(layers), "cpu");
      EXPECT_GE(compare_models(model, layers, {9, 2, 30, 3, 17, 150, 5, 120}), 7)
          << join(layers, " ");
    }
  }
}

TEST(MeasuredSizes, EndASegmentWhoseWorkIsNotRepeated) {
  const Names layers = {"conv", "durations", "reverse"};
  Model model(sequence_model(layers), "cpu");
  model.set_lengths(Lengths::Varying);
  const Results results = model.step(sequence_inputs(1, 20, 3), {"y"});
  ASSERT_TRUE(results.is_padded());
  for (const Launch& launch : results.plan()->program().launches) EXPECT_NE(launch.info.op, "Conv");
  EXPECT_EQ(compare_models(model, layers, {19, 18}), 2);
}

TEST(MeasuredSizes, FollowTheSeedAndNeedFewPlans) {
  const Network network = sequence_model({"noise", "positive_steps"});
  const auto lengths_with = [&](uint64_t seed) {
    Model model(network, "cpu");
    model.set_seed(seed);
    Shape lengths;
    for (int call = 0; call < 40; ++call) {
      lengths.push_back(model.run(sequence_inputs(1, 100, 3))[0].shape()[1]);
    }
    EXPECT_EQ(model.plans_made(), 2) << "an exact one, and one for any number of steps";
    return lengths;
  };
  const Shape first = lengths_with(1);
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 5);
  EXPECT_EQ(lengths_with(1), first);
  EXPECT_NE(lengths_with(2), first);
}

bool pads(Model& model, int64_t time) {
  return model.step(sequence_inputs(1, time, 3), {"y"}).is_padded();
}

TEST(Lengths, AreExactUntilTheyVaryAndOnceTheyRecur) {
  Model model(sequence_model({"conv", "attention"}), "cpu");
  EXPECT_FALSE(pads(model, 20));
  EXPECT_TRUE(pads(model, 21));
  EXPECT_FALSE(pads(model, 20));
  for (int call = 2; call < 8; ++call) EXPECT_TRUE(pads(model, 21));
  EXPECT_FALSE(pads(model, 21));
  EXPECT_TRUE(pads(model, 22));
  EXPECT_EQ(model.plans_made(), 3);
  EXPECT_EQ(model.plan(sequence_inputs(1, 23, 3))->output(0).shape(), (Shape{1, 23, 4}));

  Model deterministic(sequence_model({"conv"}), "cpu", {.deterministic = true});
  deterministic.set_lengths(Lengths::Varying);
  EXPECT_FALSE(pads(deterministic, 21));
}

TEST(Lengths, AreExactInTheEndForSixteenShapesThatTakeTurns) {
  Model model(sequence_model({"conv"}), "cpu");
  for (int call = 0; call < 32 * 16; ++call) pads(model, 20 + call % 16);
  for (int64_t time = 20; time < 36; ++time) EXPECT_FALSE(pads(model, time)) << time;
}

TEST(Lengths, ShareOneCapacityAmongSingleRunsOnAGpu) {
  std::set<Shape> capacities;
  for (const int64_t time : {9000, 20000, 100000}) {
    const Network network = sequence_model({"conv"});
    const NamedTensors inputs = sequence_inputs(1, time, 1);
    Capacities chooser(test::h100(), Precision::Fp16);
    chooser.set_generous(true);
    const auto traced = chooser.trace(network, {inputs, {{"x", 1}}}, false);
    const Graph& graph = std::get<onnx::PaddedTrace>(traced).trace.graph;
    capacities.insert(graph.type(graph.inputs[0]).shape);
  }
  EXPECT_EQ(capacities.size(), 1);
}

TEST(Lengths, NeedFewPlans) {
  Model model(sequence_model({"conv", "instance_norm"}), "cpu");
  for (int64_t i = 0; i < 1000; ++i) model.run(sequence_inputs(1, 2 + i * 617 % 1000, 3));
  EXPECT_LE(model.plans_made(), 12);
}

TEST(Lengths, StayExactWhereNoRuleCoversAnOperator) {
  for (const char* layer : {"top_k", "loop", "unique"}) {
    const Network network = sequence_model({"conv", layer});
    Model model(network, "cpu");
    for (const int64_t time : {9, 10, 11}) {
      const NamedTensors inputs = sequence_inputs(1, time, 3);
      const Results results = model.step(inputs, {"y"});
      EXPECT_FALSE(results.is_padded()) << layer;
      expect_same(results.download("y"), run_exact(network, inputs));
    }
  }
}

TEST(Lengths, DoNotHideAnIndexBeyondTheTrueEnd) {
  onnx::Writer w("lookup");
  const std::string table = w.input({"table", DType::F32, {{{{}, "n"}}}});
  w.output(w.node("Gather", "pick", {table, w.input({"at", DType::I64})}), {"y", DType::F32});
  Model model(std::move(w).finish(), "cpu");
  model.set_lengths(Lengths::Varying);
  const auto pick = [&](int64_t at) {
    const NamedTensors inputs = {{"table", Tensor::of<float>({3}, {1, 2, 3})},
                                 {"at", Tensor::of<int64_t>({}, {at})}};
    return model.run(inputs)[0].values<float>()[0];
  };
  EXPECT_EQ(pick(-1), 3);
  for (const int64_t at : {3, -4}) {
    EXPECT_THAT([&] { pick(at); }, testing::ThrowsMessage<InputError>(HasSubstr("out of range")));
  }
}

TEST(Lengths, AreNotBlamedForBadInputs) {
  Model model(sequence_model({"cross_attention"}), "cpu");
  model.set_lengths(Lengths::Varying);
  NamedTensors inputs = sequence_inputs(2, 9, 4);
  inputs["other"] = sequence_inputs(3, 9, 4).at("other");
  EXPECT_THROW(model.run(inputs), InputError);
  EXPECT_TRUE(pads(model, 9));
}

}  // namespace
}  // namespace netlap
