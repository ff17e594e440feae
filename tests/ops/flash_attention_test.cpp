// Our own fused attention kernels for Hopper.
#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "ops/primitives/attention.h"
#include "tests/support/attention_cases.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class FlashAttention : public test::OnEveryDevice {
 protected:
  void SetUp() override {
    OnEveryDevice::SetUp();
    if (IsSkipped()) return;
    if (!backend()->target().features.wgmma) GTEST_SKIP() << "these kernels are Hopper's";
  }

  /// Where the engine is not on offer, as for the gradient, the second pin applies.
  static CompileOptions pinned(const std::string& engine) {
    CompileOptions options{.tune = false, .pins = {{"attention", engine}}};
    if (engine != "wgmma-flash") options.pins.push_back({"attention", "wgmma-flash"});
    return options;
  }

  void expect_all_match(const std::string& engine, const std::vector<std::string>& left_out) {
    std::vector<test::Case> cases = test::attention_cases();
    std::erase_if(cases, [&](const test::Case& one) {
      return std::ranges::count(left_out, one.name) > 0 ||
             (GetParam() != "gpu" && one.name.starts_with("many"));
    });
    // The emulation then has all the kernels, and starts the host's compiler only once.
    for (const test::Case& one : cases) {
      const auto is_ours = [](const Launch& x) { return x.info.engine.starts_with("wgmma-flash"); };
      EXPECT_EQ(std::ranges::count_if(compile(one.graph, pinned(engine)).launches, is_ours), 2)
          << one.name;
    }
    for (const test::Case& one : cases) {
      SCOPED_TRACE(one.name);
      expect_matches_interpreter(one.graph, one.tolerance, pinned(engine));
    }
  }
};

TEST_P(FlashAttention, MatchesTheInterpreter) { expect_all_match("wgmma-flash", {}); }

TEST_P(FlashAttention, MatchesItWithThreeWarpgroups) {
  expect_all_match("wgmma-flash-192", {"wide_heads", "one_query"});
}

TEST_P(FlashAttention, TakesAHugeFiniteBiasOnAWholeTileOfKeys) {
  Builder b;
  Values in;
  for (const int64_t length : {4, 256, 256}) {
    in.push_back(b.input(std::to_string(in.size()), {DType::BF16, {1, 3, length, 16}}));
  }
  const Value fillers = b.constant(Tensor::of<float>({1, 3, 1, 1}, {-1e10F, -1e30F, -3.38e38F}));
  in.push_back(b.where(b.less(b.iota({1, 1, 1, 256}, 3), 130.0), fillers, 0.0));
  b.set_origin(Origin({"attention", "Attention"}));
  b.output("y", b.emit(Attention{.biased = true}, in));
  expect_matches_interpreter(std::move(b).finish(), 2e-2, pinned("wgmma-flash"));
}

TEST_P(FlashAttention, FollowsScoresThatRiseFromTileToTile) {
  Builder b;
  Values in;
  for (const int64_t length : {20, 600, 600}) {
    in.push_back(b.input(std::to_string(in.size()), {DType::F16, {1, 1, length, 16}}));
  }
  // Over a tile, the first rows rise by less than the kernel's slack, and the last by much more.
  const Shape scores = {1, 1, 20, 600};
  in.push_back(b.div(b.cast(b.mul(b.iota(scores, 2), b.iota(scores, 3)), DType::F32), 128.0));
  b.set_origin(Origin({"attention", "Attention"}));
  b.output("y", b.emit(Attention{.biased = true}, in));
  expect_matches_interpreter(std::move(b).finish(), 3e-3, pinned("wgmma-flash"));
}

TEST_P(FlashAttention, FollowsPositiveScoresThatRiseToo) {
  Builder b;
  Values in;
  for (const int64_t length : {40, 600, 600}) {
    in.push_back(b.input(std::to_string(in.size()), {DType::F16, {1, 1, length, 16}}));
  }
  // Without a bias nothing shifts the rows' peaks to zero. Later keys are up to 3 times as long.
  in[1] = b.mul(in[1], b.cast(b.add(b.div(b.iota({1, 1, 600, 1}, 2), 200.0), 1.0), DType::F16));
  b.set_origin(Origin({"attention", "Attention"}));
  b.output("y", b.emit(Attention{.scale = 4}, in));
  expect_matches_interpreter(std::move(b).finish(), 3e-3, pinned("wgmma-flash"));
}

TEST_P(FlashAttention, PassesTheTunersSpotCheck) {
  const std::vector<test::Case> cases = test::attention_cases();
  const Graph& graph = std::ranges::find(cases, "dropout", &test::Case::name)->graph;
  int raced = 0;
  for (const Launch& launch : Compiler(backend(), {}).compile(graph).launches) {
    for (const Measurement& engine : launch.info.engine_choice.candidates) {
      if (!engine.name.starts_with("wgmma-flash")) continue;
      ++raced;
      EXPECT_EQ(engine.rejected, "") << launch.info.op;
      EXPECT_GT(engine.seconds, 0) << launch.info.op;
    }
  }
  EXPECT_EQ(raced, 3);
}

INSTANTIATE_TEST_SUITE_P(, FlashAttention, testing::Values("emulated_small", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
