// What no ordinary network needs of a GPU.
#include <gtest/gtest.h>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "graph/tune/trial.h"
#include "ops/cuda/driver/context.h"
#include "ops/cuda/host_engine.h"
#include "ops/primitives/movement.h"
#include "runtime/execute/executable.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap::cuda {
namespace {

class GpuRarePaths : public testing::Test {
 protected:
  void SetUp() override {
    if (!test::gpu()) GTEST_SKIP() << test::why_no_gpu();
  }

  static std::vector<Tensor> run(Program program, const std::vector<Tensor>& inputs) {
    Residents residents(test::gpu()->device());
    return Executable(std::move(program), residents).run(inputs);
  }
};

TEST_F(GpuRarePaths, AnOpRunsOnTheCpuWithinAStep) {
  const Tensor x = random_uniform({DType::F32, {33, 65}}, 1);
  Builder b;
  b.output("", b.apply(Fn::Tanh, {b.input("x", x.type())}));
  const Graph graph = std::move(b).finish();
  const Call call = lower(graph, {}).calls.at(0);
  const Program program = trial_of(call, host_engine(call, Context::of(0)).value(), {});
  EXPECT_TRUE(program.launches.at(0).info.on_host);
  EXPECT_LT(relative_error(run(program, {x})[0], test::interpret(graph, {x})[0]), 1e-6);
}

TEST_F(GpuRarePaths, AnOpThatOverwritesItsInputKeepsTheRestOfItOnTheCpu) {
  const std::vector<Tensor> inputs = {Tensor::of<float>({4}, {1, 2, 3, 4}),
                                      Tensor::of<int64_t>({1}, {2}), Tensor::of<float>({1}, {9})};
  Call call{Scatter{}, {}, {View::row_major(inputs[0].type())}};
  for (const Tensor& input : inputs) call.inputs.push_back(View::row_major(input.type()));
  const Program program = trial_of(call, host_engine(call, Context::of(0)).value(), {});
  EXPECT_EQ(run(program, inputs)[0].to_vector<float>(), (std::vector<float>{1, 2, 9, 4}));
}

TEST_F(GpuRarePaths, ATensorPast2To31ElementsIsRightToItsEnd) {
  constexpr int64_t kRows = (1 << 16) + 64;
  constexpr int64_t kLast = 96;
  const std::vector<Tensor> inputs = {random_uniform({DType::F16, {kRows, 8}}, 1),
                                      random_uniform({DType::F16, {8, 1 << 15}}, 2)};
  const auto last_sums = [&](bool of_all_rows) {
    Builder b;
    const auto last = [&](Value v) { return b.slice(v, 0, kRows - kLast, kLast); };
    const Value x = b.input("x", inputs[0].type());
    const Value y = b.matmul(of_all_rows ? x : last(x), b.input("w", inputs[1].type()));
    const Value sums = b.sum(b.widen(b.apply(Fn::Abs, {y})), {1});
    b.output("", of_all_rows ? last(sums) : sums);
    return std::move(b).finish();
  };
  const Program program = Compiler(test::gpu(), {.tune = false}).compile(last_sums(true));
  ASSERT_GT(program.arena_bytes, int64_t{1} << 32);
  EXPECT_LT(relative_error(run(program, inputs)[0], test::interpret(last_sums(false), inputs)[0]),
            1e-3);
}

}  // namespace
}  // namespace netlap::cuda
