// Whole networks are planned for a description of each supported architecture, and NVRTC compiles
// every kernel of ours that the plans are offered. No GPU is needed, and no kernel runs.
#include <gmock/gmock.h>

#include <map>
#include <set>

#include "graph/autodiff/gradients.h"
#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "models/builtin/resnet.h"
#include "models/train/step_graph.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/norm.h"
#include "runtime/base/thread_pool.h"
#include "runtime/execute/host_device.h"
#include "tests/support/described_gpus.h"

namespace netlap::cuda {
namespace {

const CompileOptions kUntunedFp16 = {.precision = Precision::Fp16, .tune = false};

/// Collects the kernels that it offers, and checks them against the card's limits.
class CollectingBackend final : public Backend {
 public:
  explicit CollectingBackend(int capability) : device_(test::described_gpu(capability)) {}

  Device& device() override { return device_; }

  std::vector<Engine> engines(const Call& call) override {
    std::vector<Engine> engines;
    const Target::Limits limits = target().limits;
    for (const OwnKernel& kernel : own_kernels(call, target())) {
      engines.push_back({kernel.name, [] { return std::make_shared<NeverLaunched>(); }});
      names.insert(kernel.name);
      for (const Stage& stage : kernel.stages) {
        EXPECT_LE(stage.shared_bytes, limits.shared_bytes_per_block) << stage.name;
        EXPECT_LE(stage.cluster, limits.blocks_per_cluster) << stage.name;
        // Kernels of one name differ only in sizes, so the first stands for the rest.
        sources.try_emplace(kernel.name + " " + stage.name, source_of(stage, call));
      }
    }
    return engines;
  }

  std::set<std::string> names;
  std::map<std::string, std::string> sources;

 private:
  struct NeverLaunched final : Kernel {
    void launch(const KernelArgs& /*args*/) override {}
  };

  HostDevice device_;
};

/// An embedding, one encoder layer with BERT-base's sizes, and the gradients of all weights.
Graph transformer_step() {
  constexpr int64_t kBatch = 8, kTokens = 128, kWidth = 768, kHeads = 12;
  Builder b;
  const auto weight = [&](const Shape& shape) {
    return b.input(std::to_string(b.graph().size()), {DType::F32, shape});
  };
  const auto linear = [&](Value x, int64_t width) {
    const Value product = b.matmul(x, weight({b.shape(x).back(), width}));
    return b.add(product, weight({width}));
  };
  const auto norm = [&](Value x) {
    return b.emit(Norm{{2}}, {x, weight({1, 1, kWidth}), weight({1, 1, kWidth})});
  };
  const auto heads = [&](Value x) {
    return b.swap_axes(b.reshape(linear(x, kWidth), {kBatch, kTokens, kHeads, kWidth / kHeads}), 1,
                       2);
  };
  const Value tokens = b.input("tokens", {DType::I64, {kBatch, kTokens}});
  Value x = norm(b.take(weight({1000, kWidth}), tokens, 0));
  const Value mixed = b.emit(Attention{.scale = 0.125}, {heads(x), heads(x), heads(x)});
  x = norm(b.add(x, linear(b.reshape(b.swap_axes(mixed, 1, 2), b.shape(x)), kWidth)));
  b.output("y", norm(b.add(x, linear(b.apply(Fn::Gelu, {linear(x, 4 * kWidth)}), kWidth))));

  Graph forward = prepare(std::move(b).finish(), kUntunedFp16);
  keep_for_gradients(forward);
  Builder step(forward);
  const Value y = forward.outputs[0].value;
  const Values weights(forward.inputs.begin() + 1, forward.inputs.end());
  for (const Value gradient : add_gradients(step, y, y, weights)) step.output("", gradient);
  return std::move(step).finish();
}

class OtherCards : public testing::TestWithParam<int> {};

TEST_P(OtherCards, GetPlansWhoseKernelsCompile) {
  const auto backend = std::make_shared<CollectingBackend>(GetParam());
  const Target target = backend->target();
  const TensorType images = {DType::F32, {64, 3, 224, 224}};
  StepWriter training(resnet50(0), {}, kUntunedFp16, target);
  const BatchTypes batch = {{"input", images}, {kTarget, {DType::I64, {64}}}};
  Compiler compiler(backend, kUntunedFp16);
  compiler.compile(prepare(resnet50(0).import({images}), kUntunedFp16));
  compiler.compile(training.write(batch, Purpose::Training).graph);
  compiler.compile(transformer_step());

  const auto uses_wgmma = [](const std::string& name) { return name.starts_with("wgmma"); };
  EXPECT_EQ(std::ranges::any_of(backend->names, uses_wgmma), GetParam() == 90);
  const std::vector<std::pair<std::string, std::string>> kernels(backend->sources.begin(),
                                                                 backend->sources.end());
  EXPECT_GT(kernels.size(), 20);
  parallel_for(std::ssize(kernels), 1, [&](int64_t begin, int64_t end) {
    for (const auto& [name, source] : std::span(kernels).subspan(begin, end - begin)) {
      EXPECT_NO_THROW(compile_to_cubin(source, target)) << name;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, OtherCards, testing::Values(75, 80, 86, 89, 90, 100, 120),
                         [](const auto& card) { return "sm_" + std::to_string(card.param); });

}  // namespace
}  // namespace netlap::cuda
