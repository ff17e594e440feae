#include "graph/candidates/candidate.h"
#include "graph/ir/builder.h"
#include "ops/primitives/movement.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"
#include "tests/support/product_cases.h"

namespace netlap {
namespace {

class ProductKernels : public test::OnEveryDevice {
 protected:
  /// A pin that cannot be met throws, so this also shows that each case is offered its engine.
  void expect_one_launch_each(const std::vector<test::Case>& cases,
                              const std::vector<Pin>& pins) const {
    const CompileOptions pinned{.tune = false, .pins = pins};
    // The emulation then has all the kernels, and starts the host's compiler only once.
    for (const test::Case& one : cases) {
      EXPECT_EQ(compile(one.graph, pinned).launches.size(), 1) << one.name;
    }
    for (const test::Case& one : cases) {
      SCOPED_TRACE(one.name + " " + pins.back().candidate);
      expect_matches_interpreter(one.graph, one.tolerance, pinned);
    }
  }
};

TEST_P(ProductKernels, NarrowOnesMatchTheInterpreterInOneLaunch) {
  if (!backend()->target().features.mma_m16n8k16) GTEST_SKIP() << "the kernel needs sm_80";
  expect_one_launch_each(test::narrow_cases(), {{"product", "mma-narrow"}});
  expect_one_launch_each(test::expanding_cases(), {{"product", "mma-narrow-rows"}});
}

TEST_P(ProductKernels, AFirstLayerReadsThePlanesOfItsInput) {
  if (!backend()->target().features.mma_m16n8k16) GTEST_SKIP() << "the kernel needs sm_80";
  Builder b;
  const Value images = b.cast(b.input("x", {DType::F32, {3, 3, 44, 37}}), DType::F16);
  const Value padded = b.emit(Pad{Shape(4), Shape(4, 1), {3, 4, 44, 37}}, {images});
  const Value w = from_channels_last(b, b.input("w", {DType::F16, {16, 3, 3, 4}}));
  b.set_origin(Origin({"product", "Conv"}));
  const Value y = b.emit(Conv{{{2, 2}, {1, 1}, {1, 1}, {1, 0}}}, {padded, w});
  b.output("", to_channels_last(b, b.exp(y)));
  expect_one_launch_each({{"stem", std::move(b).finish(), 2e-3}},
                         {{"product", "mma-narrow"}, {"product", "mma-narrow-planes"}});
}

TEST_P(ProductKernels, HaloTilesMatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  const std::vector<test::Case> cases = test::halo_cases();
  expect_one_launch_each(cases, {{"product", "wgmma-halo-256"}});
  expect_one_launch_each({cases[0], cases[1]}, {{"product", "wgmma-halo-384"}});
}

TEST_P(ProductKernels, WideTilesMatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  expect_one_launch_each(test::wide_cases(), {{"product", "wgmma-128x256"}});
}

TEST_P(ProductKernels, ProloguesMatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  const std::vector<test::Case> cases = test::prologue_cases();
  for (const std::string engine : {"wgmma-128x64", "wgmma-128x128"}) {
    const Pin with_prologue{"product", engine + "-prologue"};
    expect_one_launch_each({cases[0], cases[1]}, {with_prologue});
    expect_one_launch_each({cases[2]}, {{"product", engine}, with_prologue});
  }
}

/// The number of blocks for a tile follows from the card's size, so this needs a whole one.
class SplitProducts : public ProductKernels {};

TEST_P(SplitProducts, MatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  for (const char* engine : {"wgmma-split-8", "wgmma-split-16"}) {
    expect_one_launch_each(test::split_cases(), {{"product", engine}});
  }
}

TEST_P(SplitProducts, TakeConstantWeightsAtAnyDepth) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  for (const auto& [depth, splits] : {std::pair{40, 1}, {440, 1}, {440, 2}, {600, 4}, {3000, 8}}) {
    Builder b;
    const Value x = b.input("x", {DType::F16, {50, depth}});
    const Value w = b.constant(random_uniform({DType::F16, {104, depth}}, 1));
    b.set_origin(Origin({"product", "MatMul"}));
    b.output("", b.matmul(x, b.swap_axes(w, 0, 1)));
    expect_one_launch_each({{std::to_string(depth), std::move(b).finish(), 1e-3}},
                           {{"product", fmt::format("wgmma-split-{}", splits)}});
  }
}

INSTANTIATE_TEST_SUITE_P(, SplitProducts, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });
INSTANTIATE_TEST_SUITE_P(, ProductKernels, testing::Values("emulated_small", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
