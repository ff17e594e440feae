#include <gmock/gmock.h>

#include "tests/support/cases.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class Chains : public test::OnEveryDevice {
 protected:
  void SetUp() override {
    OnEveryDevice::SetUp();
    if (IsSkipped() || backend()->target().features.wgmma) return;
    GTEST_SKIP() << "only Hopper has chained kernels";
  }
};

TEST_P(Chains, MatchTheInterpreter) {
  for (const test::Case& one : test::chain_cases()) {
    for (const char* engine : {"wgmma-128x64", "wgmma-128x128"}) {
      SCOPED_TRACE(one.name + " " + engine);
      // The emulation is too slow for the case in which a block takes many tiles.
      if (GetParam() == "emulated" && one.name == "many_tiles") continue;
      expect_matches_interpreter(one.graph, one.tolerance,
                                 {.tune = false, .pins = {{"product", engine}}});
    }
  }
}

TEST_P(Chains, ImageLayersMatchTheInterpreter) {
  if (GetParam() == "emulated") GTEST_SKIP() << "the kernel is all tensor-core instructions";
  for (const test::Case& one : test::image_cases()) {
    SCOPED_TRACE(one.name);
    const CompileOptions options{.tune = false, .pins = {{"product", "wgmma-image"}}};
    expect_matches_interpreter(one.graph, one.tolerance, options);
    for (const Launch& launch : compile(one.graph, options).launches)
      EXPECT_NE(launch.info.op, "Pool");
  }
}

TEST_P(Chains, ProductsInARowMatchTheInterpreter) {
  if (GetParam() == "emulated") GTEST_SKIP() << "the kernel is all tensor-core instructions";
  for (const test::Case& one : test::pair_cases()) {
    for (const std::string engine : {"wgmma-pair", "wgmma-pair-cluster"}) {
      if (engine.ends_with("cluster") && !one.name.starts_with("streamed")) continue;
      SCOPED_TRACE(one.name + " " + engine);
      const CompileOptions options{.tune = false, .pins = {{"product", engine}}};
      expect_matches_interpreter(one.graph, one.tolerance, options);
      const auto multiplies = [](const Launch& launch) { return launch.info.tensor_cores; };
      EXPECT_EQ(std::ranges::count_if(compile(one.graph, options).launches, multiplies), 1);
    }
  }
}

TEST_P(Chains, AreNotMadeWithoutTiming) {
  for (const Launch& launch : compile(test::chain_cases()[0].graph, {.tune = false}).launches) {
    EXPECT_THAT(launch.info.engine, testing::Not(testing::StartsWith("wgmma")));
  }
}

INSTANTIATE_TEST_SUITE_P(, Chains, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
