// What NVIDIA's compiler and cuDNN make of our plans for an H100, asked without a GPU.
#include <gmock/gmock.h>

#include "graph/lower/lower.h"
#include "graph/passes/decompose.h"
#include "graph/passes/expand_attention.h"
#include "graph/tune/chain_launches.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/cuda/libraries/cudnn_conv.h"
#include "ops/cuda/libraries/cudnn_engines.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/chained_prologue.h"
#include "tests/support/attention_cases.h"
#include "tests/support/cases.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/product_cases.h"

namespace netlap::cuda {
namespace {

using Result = ConvProblem::Result;

CudnnTarget h100() {
  return CudnnTarget::described_by(R"({"deviceVer":900,"multiProcessorCount":132,"warpSize":32,
    "maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,
    "reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
    "maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"regsPerBlock":65536,
    "totalGlobalMem":85017493504,"smClockRateKHz":1980000,"memClockRateKHz":2619000,
    "l2CacheSize":52428800,"maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],
    "supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,
    "deviceName":"NVIDIA H100 80GB HBM3"})");
}

Call product_in(const Graph& graph) {
  return std::ranges::max(lower(graph, {}).calls, {}, &Call::flops);
}

void expect_compiles(const Call& call, int capability) {
  const Target target = Target::of(test::described_gpu(capability));
  const std::vector<OwnKernel> kernels = own_kernels(call, target);
  ASSERT_FALSE(kernels.empty());
  for (const OwnKernel& kernel : kernels) {
    std::vector<Stage> stages = kernel.stages;
    if (kernel.spot_check) stages.push_back(*kernel.spot_check);
    for (const Stage& stage : stages) {
      EXPECT_THAT(compile_to_cubin(source_of(stage, call), target), testing::StartsWith("\177ELF"));
    }
  }
}

TEST(Nvrtc, CompilesEveryKernel) {
  for (test::Case& one : test::kernel_cases()) {
    SCOPED_TRACE(one.name);
    decompose(one.graph);
    for (const Call& call : lower(one.graph, {}).calls) expect_compiles(call, 90);
  }
  for (const Result result : {Result::Y, Result::X, Result::W}) {
    expect_compiles(product_in(test::conv_cases()[3].graph(result, DType::BF16)), 75);
  }
}

TEST(Nvrtc, CompilesTheGradientOfAStridedShortcutOfAnyWidth) {
  Window window = Window::plain(2);
  window.strides = {2, 2};
  const auto image = [](const Shape& shape) {
    return View::dense({DType::F16, shape}, channels_last(4));
  };
  const Shape x = {64, 128, 28, 28};
  for (const int64_t filters : {40, 96, 208, 288, 300}) {
    expect_compiles({ConvGradInput{window, 1, x},
                     {image({64, filters, 14, 14}), image({filters, 128, 1, 1})},
                     {image(x)}},
                    90);
  }
}

TEST(Nvrtc, CompilesChainedKernels) {
  for (test::Case& one : test::chain_cases()) {
    if (one.name.find("many") != std::string::npos) continue;  // they differ only in their sizes
    SCOPED_TRACE(one.name);
    Selection selection(test::emulated_gpu(), {.pins = {{"product", "wgmma-128x64"}}});
    decompose(one.graph);
    Plan plan = lower(one.graph, {});
    chain_launches(plan, selection);
    const auto chain = std::ranges::find_if(
        plan.calls, [](const Call& call) { return call.op.name() == "Chained"; });
    ASSERT_NE(chain, plan.calls.end());
    expect_compiles(*chain, 90);
  }
}

TEST(Nvrtc, CompilesFlashAttention) {
  for (test::Case& one : test::attention_cases()) {
    if (one.name.starts_with("many")) continue;  // they differ only in their sizes
    SCOPED_TRACE(one.name);
    expand_attention(one.graph, [](const Call&) { return true; });
    for (const Call& call : lower(one.graph, {}).calls) {
      if (call.op.traits().tuned) expect_compiles(call, 90);
    }
  }
}

TEST(Nvrtc, CompilesNarrowProducts) {
  for (const test::Case& one : test::narrow_cases()) {
    SCOPED_TRACE(one.name);
    const Call call = product_in(one.graph);
    EXPECT_EQ(own_kernels(call, Target::of(test::described_gpu(80))).at(0).name, "mma-narrow");
    expect_compiles(call, 80);
  }
}

TEST(Nvrtc, CompilesHaloAndWideKernels) {
  for (const test::Case& one :
       {test::halo_cases()[0], test::halo_cases()[6], test::wide_cases()[0]}) {
    SCOPED_TRACE(one.name);
    expect_compiles(product_in(one.graph), 90);
  }
}

TEST(Nvrtc, CompilesPrologues) {
  const std::vector<Call> calls = lower(test::prologue_cases()[1].graph, {}).calls;
  ASSERT_EQ(calls.size(), 2);
  expect_compiles(ChainedPrologue{calls[0], calls[1]}.call(), 90);
}

TEST(Nvrtc, CompilesRowKernels) {
  for (const test::ConvCase& conv : test::row_cases()) {
    SCOPED_TRACE(conv.name);
    const Call call = product_in(conv.graph(Result::W, DType::F16));
    EXPECT_EQ(own_kernels(call, test::h100()).at(0).name, "wgmma-rows");
    expect_compiles(call, 90);
  }
}

TEST(Nvrtc, CompilesImageKernels) {
  for (const test::Case& one : test::image_cases()) {
    SCOPED_TRACE(one.name);
    const std::vector<Call> calls = lower(one.graph, {}).calls;
    const Call& last = calls.back();
    expect_compiles(last.op.name() == "Pool" ? Chained{calls.end()[-2], last}.call() : last, 90);
  }
}

TEST(Nvrtc, CompilesPairKernels) {
  for (const test::Case& one : test::pair_cases()) {
    SCOPED_TRACE(one.name);
    std::vector<Call> calls = lower(one.graph, {}).calls;
    std::erase_if(calls, [](const Call& call) { return call.op.name() == "Fused"; });
    Call chain = calls.back();
    for (calls.pop_back(); !calls.empty(); calls.pop_back()) {
      const bool is_shortcut = calls.size() == 1 && one.name.starts_with("shortcut");
      chain = Chained{calls.back(), chain, is_shortcut ? 3U : 0U,
                      !is_shortcut && one.name != "perceptron"}
                  .call();
    }
    expect_compiles(chain, 90);
  }
}

TEST(Cudnn, HasAPrecompiledTensorCoreEngineForEachPattern) {
  const std::vector<test::ConvCase> layers = {
      {"3x3", {8, 64, 56, 56}, {64, 64, 3, 3}, Window::plain(2, 1)},
      {"1x1", {1, 512, 7, 7}, {2048, 512, 1, 1}, Window::plain(2)},
      {"stem", {8, 4, 224, 224}, {64, 4, 7, 7}, {{2, 2}, {1, 1}, {3, 3}, {3, 3}}},
      {"1-D", {1, 512, 999}, {512, 512, 3}, {{2}, {1}, {0}, {1}}}};
  for (const test::ConvCase& layer : layers) {
    for (const Result result : {Result::Y, Result::X, Result::W}) {
      const Call call = product_in(layer.graph(result, DType::F16));
      SCOPED_TRACE(to_string(call));
      const CudnnEngines engines(conv_operations(call), h100());
      std::vector<CudnnConfig> good = engines.proposed();
      std::erase_if(good,
                    [](const CudnnConfig& c) { return c.compiles_at_run_time || !c.tensor_cores; });
      ASSERT_FALSE(good.empty());
      for (const CudnnConfig& config : good) {
        const std::optional<CudnnConfig> again = engines.named(config.name());
        ASSERT_TRUE(again.has_value());
        EXPECT_TRUE(again->tensor_cores);
        EXPECT_NO_THROW(engines.plan(*again)) << config.name();
      }
    }
  }
}

}  // namespace
}  // namespace netlap::cuda
