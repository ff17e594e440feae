#include "tests/support/devices.h"
#include "tests/support/narrow_cases.h"

namespace netlap {
namespace {

class NarrowProducts : public test::OnEveryDevice {};

TEST_P(NarrowProducts, MatchTheInterpreterInOneLaunch) {
  if (!backend()->target().features.mma_m16n8k16) GTEST_SKIP() << "the kernel needs sm_80";
  const CompileOptions pinned{.tune = false, .pins = {{"product", "mma-narrow"}}};
  const std::vector<test::Case> cases = test::narrow_cases();
  // The emulation then has all the kernels, and starts the host's compiler only once.
  for (const test::Case& one : cases) {
    EXPECT_EQ(compile(one.graph, pinned).launches.size(), 1) << one.name;
  }
  for (const test::Case& one : cases) {
    SCOPED_TRACE(one.name);
    expect_matches_interpreter(one.graph, one.tolerance, pinned);
  }
}

INSTANTIATE_TEST_SUITE_P(, NarrowProducts, testing::Values("emulated_small", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
