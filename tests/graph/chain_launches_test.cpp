#include <gmock/gmock.h>

#include <cmath>

#include "graph/ir/builder.h"
#include "tests/support/cases.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class Chains : public test::OnEveryDevice {
 protected:
  void SetUp() override {
    OnEveryDevice::SetUp();
    if (IsSkipped()) return;
    if (!backend()->target().features.wgmma) GTEST_SKIP() << "these kernels are Hopper's";
  }

  /// Without those that would take minutes to emulate.
  static std::vector<test::Case> affordable(std::vector<test::Case> cases) {
    std::erase_if(cases, [](const test::Case& one) {
      return GetParam() != "gpu" && one.graph.type(one.graph.inputs[0]).count() > 100'000;
    });
    return cases;
  }

  static CompileOptions pinned(const std::string& engine) {
    return {.tune = false, .pins = {{"product", engine}}};
  }

  /// A pin that cannot be met throws, so this also shows that each case is offered its engine.
  template <class EngineOf>
  void expect_all_match(const std::vector<test::Case>& cases, EngineOf engine_of) {
    // The emulation then has all the kernels, and starts the host's compiler only once.
    for (const test::Case& one : cases) compile(one.graph, pinned(engine_of(one)));
    for (const test::Case& one : cases) {
      SCOPED_TRACE(one.name + " " + engine_of(one));
      expect_matches_interpreter(one.graph, one.tolerance, pinned(engine_of(one)));
    }
  }
};

TEST_P(Chains, CooperativeTilesMatchTheInterpreter) {
  for (const char* engine : {"wgmma-128x64", "wgmma-128x128"}) {
    expect_all_match(affordable(test::chain_cases()), [&](const test::Case&) { return engine; });
  }
}

TEST_P(Chains, PingPongTilesMatchTheInterpreter) {
  expect_all_match(affordable(test::chain_cases()), [](const test::Case& one) {
    return one.name == "gelu" || one.name.starts_with("gelu_of") ? "wgmma-gelu" : "wgmma-pingpong";
  });
}

TEST_P(Chains, EpiloguesReadPackedMasks) {
  const std::vector<test::Case> cases = test::chain_cases();
  const Graph& graph = std::ranges::find(cases, "packed_mask", &test::Case::name)->graph;
  const Launch last = compile(graph, pinned("wgmma-pingpong")).launches.back();
  EXPECT_EQ(last.info.engine, "wgmma-pingpong");
  EXPECT_EQ(last.inputs.back().view.dtype, DType::U8);
}

TEST_P(Chains, ImageLayersMatchTheInterpreter) {
  const std::vector<test::Case> cases = affordable(test::image_cases());
  expect_all_match(cases, [](const test::Case&) { return "wgmma-image"; });
  for (const test::Case& one : cases) {
    for (const Launch& launch : compile(one.graph, pinned("wgmma-image")).launches)
      EXPECT_NE(launch.info.op, "Pool") << one.name;
  }
}

TEST_P(Chains, ProductsInARowMatchTheInterpreter) {
  std::vector<test::Case> cases = affordable(test::pair_cases());
  const auto multiplies = [](const Launch& launch) { return launch.info.tensor_cores; };
  for (const char* engine : {"wgmma-pair", "wgmma-pair-cluster"}) {
    expect_all_match(cases, [&](const test::Case&) { return engine; });
    for (const test::Case& one : cases) {
      EXPECT_EQ(std::ranges::count_if(compile(one.graph, pinned(engine)).launches, multiplies), 1)
          << one.name << " " << engine;
    }
    std::erase_if(cases, [](const test::Case& one) { return !one.name.starts_with("streamed"); });
  }
}

/// The epilogues have short forms of these functions. An identity matrix hands them exact values.
TEST_P(Chains, ActivationsAreAccurateOverTheWholeRange) {
  constexpr int64_t kSize = 64;
  std::vector<float> ones(kSize * kSize);
  std::vector<float> values;
  for (int64_t i = 0; i < kSize; ++i) ones[i * kSize + i] = 1;
  for (int64_t i = 0; i < kSize * kSize; ++i) {
    values.push_back((i % 2 == 0 ? 1 : -1) * std::exp2(static_cast<float>(i) / 140 - 14));
  }
  const auto matrix = [&](const std::vector<float>& elements) {
    return Tensor::of<float>({kSize, kSize}, elements).cast(DType::F16);
  };
  Builder b;
  b.set_origin(Origin({"product", "MatMul"}));
  const Value x = b.widen(b.matmul(b.input("x", {DType::F16, {kSize, kSize}}),
                                   b.input("w", {DType::F16, {kSize, kSize}})));
  for (const Fn fn :
       {Fn::Erf, Fn::Gelu, Fn::GeluTanh, Fn::GeluSlope, Fn::GeluTanhSlope, Fn::Sigmoid}) {
    b.output("", b.apply(fn, {x}));
  }
  b.output("", b.exp(b.neg(b.apply(Fn::Abs, {x}))));
  const Graph graph = std::move(b).finish();
  const std::vector<Tensor> inputs = {matrix(values), matrix(ones)};
  const std::vector<Tensor> expected = test::interpret(graph, inputs);
  const std::vector<Tensor> actual = run(graph, inputs, pinned("wgmma-128x64"));
  ASSERT_EQ(compile(graph, pinned("wgmma-128x64")).launches.size(), 1);
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<float> wanted = expected[output].to_vector<float>();
    const std::vector<float> found = actual[output].to_vector<float>();
    for (size_t i = 0; i < wanted.size(); ++i) {
      ASSERT_NEAR(found[i], wanted[i], 1e-6 * std::max(std::abs(wanted[i]), 1.0F))
          << "output " << output << " at " << values[i];
    }
  }
}

TEST_P(Chains, AreNotMadeWithoutTiming) {
  for (const Launch& launch : compile(test::chain_cases()[0].graph, {.tune = false}).launches) {
    EXPECT_THAT(launch.info.engine, testing::Not(testing::StartsWith("wgmma")));
  }
}

INSTANTIATE_TEST_SUITE_P(, Chains, testing::Values("emulated_small", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
