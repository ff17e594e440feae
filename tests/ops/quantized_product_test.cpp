// The reference is the Q/DQ graph itself, interpreted in floats.
#include "graph/ir/quantized.h"
#include "graph/prepare.h"
#include "ops/cpu/byte_kernels.h"
#include "tests/support/devices.h"
#include "tests/support/quantized_cases.h"

namespace netlap {
namespace {

class QuantizedProducts : public test::OnEveryDevice {
 protected:
  /// A pin that cannot be met throws, so this also shows that each case is offered the engine.
  void expect_all_match(const std::vector<test::Case>& cases, const std::string& engine) {
    const CompileOptions pinned{.tune = false, .pins = {{"product", engine}}};
    // The emulation then has all the kernels, and starts the host's compiler only once.
    for (const test::Case& one : cases) compile(one.graph, pinned);
    for (const test::Case& one : cases) {
      SCOPED_TRACE(one.name + " " + engine);
      expect_matches_interpreter(one.graph, one.tolerance, pinned);
    }
  }
};

bool has_fp8(const test::Case& one) {
  return to_string(one.graph).find("f8e4m3") != std::string::npos;
}

TEST_P(QuantizedProducts, MatchTheFloatGraphWithTheUsualEngines) {
  for (const test::Case& one : test::quantized_cases()) compile(one.graph);
  for (const test::Case& one : test::quantized_cases()) {
    SCOPED_TRACE(one.name);
    expect_matches_interpreter(one.graph, one.tolerance);
  }
}

TEST_P(QuantizedProducts, PlainEnginesMatchTheFloatGraph) {
  std::vector<test::Case> cases = test::quantized_cases();
  const bool is_gpu = backend()->target().is_gpu;
  // Without another engine, the product would run in floats.
  if (is_gpu && !backend()->target().features.wgmma) GTEST_SKIP() << "this needs a Hopper card";
  std::erase_if(cases, [&](const test::Case& one) {
    return (!is_gpu && has_fp8(one)) ||
           (GetParam() != "gpu" && one.graph.type(one.graph.inputs[0]).count() > 13'000);
  });
  expect_all_match(cases, "plain");
}

TEST_P(QuantizedProducts, EveryInstructionSetMatchesTheFloatGraph) {
  if (GetParam() != "cpu") GTEST_SKIP() << "these engines are the CPU's";
  std::vector<test::Case> cases = test::quantized_cases();
  std::erase_if(cases, has_fp8);
  for (const cpu::ByteKernels* kernels : cpu::byte_kernels())
    expect_all_match(cases, kernels->name);
}

TEST_P(QuantizedProducts, EveryTileOfTheWgmmaKernelMatchesTheFloatGraph) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "this kernel is Hopper's";
  std::vector<test::Case> cases = test::quantized_cases();
  expect_all_match(cases, "wgmma-8bit-128x64");
  std::erase_if(cases, [](const test::Case& one) { return one.name.starts_with("padding"); });
  expect_all_match(cases, "wgmma-8bit-128x128");
  std::erase_if(cases, [](const test::Case& one) { return one.name == "deep"; });
  expect_all_match(cases, "wgmma-8bit-64x128");
}

INSTANTIATE_TEST_SUITE_P(, QuantizedProducts, testing::Values("cpu", "emulated_small", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
