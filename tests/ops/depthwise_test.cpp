#include <gmock/gmock.h>

#include "graph/candidates/candidate.h"
#include "graph/compiler.h"
#include "graph/lower/lower.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/chained.h"
#include "runtime/execute/executable.h"
#include "tests/support/depthwise_cases.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/host_kernels.h"

namespace netlap {
namespace {

using Result = ConvProblem::Result;

/// Our kernels as planned for one multiprocessor, so that small tensors give a block many tiles.
class TinyGpu final : public Backend {
 public:
  Device& device() override { return emulated_->device(); }

  std::vector<Engine> engines(const Call& call) override {
    Target tiny = target();
    tiny.multiprocessors = 1;
    std::vector<Engine> engines;
    for (const cuda::OwnKernel& kernel : cuda::own_kernels(call, tiny)) {
      engines.push_back(test::host_engine(kernel, call));
    }
    return engines;
  }

 private:
  std::shared_ptr<Backend> emulated_ = test::emulated_gpu(86);
};

/// The graph's convolution, alone or chained to the launch after it.
Call convolution_in(const Graph& graph, bool is_chained = false) {
  const Plan plan = lower(graph, {});
  size_t i = 0;
  while (!ConvProblem::of(plan.calls.at(i))) ++i;
  if (!is_chained) return plan.calls[i];
  const int result = plan.program.launches[i].outputs[0].buffer;
  const std::vector<Operand>& inputs = plan.program.launches.at(i + 1).inputs;
  const size_t link = std::ranges::find(inputs, result, &Operand::buffer) - inputs.begin();
  return Chained{plan.calls[i], plan.calls[i + 1], link}.call();
}

std::vector<std::string> depthwise_engines(const Call& call, Backend& backend) {
  std::vector<std::string> names;
  for (const Engine& engine : backend.engines(call)) {
    if (engine.name.starts_with("depthwise")) names.push_back(engine.name);
  }
  return names;
}

/// One engine that uses the tensor cores and one that does not, where there are such.
std::vector<std::string> one_of_each_kind(std::vector<std::string> names, size_t turn) {
  const auto others = std::ranges::stable_partition(
      names, [](const std::string& name) { return name.starts_with("depthwise-mma"); });
  std::vector<std::string> chosen;
  for (const std::span kind : {std::span(names.begin(), others.begin()), std::span(others)}) {
    if (!kind.empty()) chosen.push_back(kind[turn % kind.size()]);
  }
  return chosen;
}

class Depthwise : public test::OnEveryDevice {
 protected:
  /// Each emulated kernel costs a run of the host's compiler, so there the cases take turns with
  /// the engines of each kind.
  void expect_right_results(const std::vector<test::Case>& cases, bool is_chained) const {
    const bool is_emulated = GetParam() == "emulated";
    const std::shared_ptr<Backend> gpu = is_emulated ? std::make_shared<TinyGpu>() : backend();
    std::vector<Program> programs;
    std::vector<const test::Case*> sources;
    for (size_t i = 0; i < cases.size(); ++i) {
      std::vector<std::string> names =
          depthwise_engines(convolution_in(cases[i].graph, is_chained), *gpu);
      EXPECT_FALSE(names.empty()) << cases[i].name;
      if (is_emulated) names = one_of_each_kind(names, i);
      for (const std::string& name : names) {
        programs.push_back(
            Compiler(gpu, {.tune = false, .pins = {{"conv", name}}}).compile(cases[i].graph));
        sources.push_back(&cases[i]);
        EXPECT_EQ(launch_of(programs.back()).detail.find("then") != std::string::npos, is_chained)
            << cases[i].name << ", " << name;
      }
    }
    for (size_t i = 0; i < programs.size(); ++i) {
      const std::vector<Tensor> inputs = test::random_inputs(sources[i]->graph);
      const std::vector<Tensor> expected = test::interpret(sources[i]->graph, inputs);
      Residents residents(gpu->device());
      const std::vector<Tensor> actual = Executable(programs[i], residents).run(inputs);
      for (size_t k = 0; k < expected.size(); ++k) {
        EXPECT_LE(relative_error(actual[k], expected[k]), sources[i]->tolerance)
            << sources[i]->name << ", output " << k << ", " << launch_of(programs[i]).engine;
      }
    }
  }

  static const LaunchInfo& launch_of(const Program& program) {
    const auto is_ours = [](const Launch& l) { return l.info.engine.starts_with("depthwise"); };
    return program.launches
        .at(std::ranges::find_if(program.launches, is_ours) - program.launches.begin())
        .info;
  }
};

TEST_P(Depthwise, MatchesTheInterpreter) { expect_right_results(test::depthwise_cases(), false); }

TEST_P(Depthwise, TakesInWhatFollows) { expect_right_results(test::depthwise_chain_cases(), true); }

// A large ReLU's gradient reads one bit an element, so each thread must have eight channels.
TEST_P(Depthwise, TakesInAPackedMask) {
  const Shape shape = {8, 64, 32, 32};
  const Window window{{2, 2}, {1, 1}, {0, 0}, {0, 0}};
  Builder b;
  const auto input = [&](const char* name) {
    return from_channels_last(b, b.input(name, {DType::F16, permuted(shape, channels_last(4))}));
  };
  const Value w = b.input("w", {DType::F16, {64, 1, 2, 2}});
  const Value x = b.relu(b.add(input("a"), input("b")));
  const Value y = b.emit(Conv{window, 64}, {x, w});
  b.set_origin(Origin({"conv", "Conv"}));
  const Value dx = b.emit(ConvGradInput{window, 64, shape}, {y, w});
  b.set_origin({});
  b.output("dx", to_channels_last(b, b.where(b.less(0.0, x), dx, 0.0)));
  expect_matches_interpreter(std::move(b).finish(), 2e-3,
                             {.tune = false, .pins = {{"conv", "depthwise-1x4x8-128"}}});
}

INSTANTIATE_TEST_SUITE_P(, Depthwise, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

TEST(DepthwiseOffers, FitEveryCard) {
  const std::vector<test::ConvCase> layers = {
      {"7x7", {64, 96, 56, 56}, {96, 1, 7, 7}, Window::plain(2, 3), 96},
      {"21x21", {8, 128, 56, 56}, {128, 1, 21, 21}, Window::plain(2, 10), 128},
      {"atrous", {2, 2048, 33, 33}, {2048, 1, 3, 3}, {{1, 1}, {18, 18}, {18, 18}, {18, 18}}, 2048},
      {"patches", {8, 64, 56, 56}, {64, 1, 4, 4}, {{4, 4}, {1, 1}, {0, 0}, {0, 0}}, 64},
      {"video", {4, 54, 16, 56, 56}, {54, 1, 3, 3, 3}, Window::plain(3, 1), 54},
      {"one_step", {1, 1536, 4}, {1536, 1, 4}, Window::plain(1), 1536},
      {"resnext", {32, 256, 28, 28}, {256, 8, 3, 3}, Window::plain(2, 1), 32}};
  for (const DeviceInfo& card : test::described_gpus()) {
    const Target target = Target::of(card);
    for (const test::ConvCase& layer : layers) {
      for (const Result result : {Result::Y, Result::X, Result::W}) {
        const Call call = convolution_in(layer.graph(result, DType::F16));
        SCOPED_TRACE(card.name + ": " + to_string(call));
        std::vector<cuda::OwnKernel> kernels = cuda::own_kernels(call, target);
        std::erase_if(kernels, [](const auto& k) { return !k.name.starts_with("depthwise"); });
        EXPECT_FALSE(kernels.empty());
        for (const cuda::OwnKernel& kernel : kernels) {
          const cuda::Stage& stage = kernel.stages[0];
          EXPECT_TRUE(kernel.deterministic);
          EXPECT_LE(stage.shared_bytes, target.limits.shared_bytes_per_block);
          EXPECT_LE(stage.threads * stage.blocks_per_multiprocessor,
                    target.limits.threads_per_multiprocessor);
        }
      }
    }
  }
}

TEST(DepthwiseOffers, LeaveLargeGroupsToTheTensorCores) {
  const test::ConvCase layer{"", {2, 64, 8, 8}, {64, 16, 3, 3}, Window::plain(2, 1), 4};
  EXPECT_THAT(
      depthwise_engines(convolution_in(layer.graph(Result::Y, DType::F16)), *test::emulated_gpu()),
      testing::IsEmpty());
}

}  // namespace
}  // namespace netlap
