// Passes and the memory plan honour what an op says about itself, without knowing its type.
#include <gmock/gmock.h>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "ops/cpu/cpu_backend.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/recurrent.h"
#include "runtime/base/text.h"
#include "runtime/execute/executable.h"
#include "runtime/execute/hazards.h"

namespace netlap {
namespace {

using testing::ElementsAre;

/// Appends its input's first element to a log.
struct Log {
  static constexpr std::string_view kName = "Log";

  TensorType infer(Types inputs) const { return inputs[0]; }
  std::string attributes() const { return ""; }
  Traits traits() const { return {.has_side_effects = true}; }
};

/// Its input, with 100 added to the first element. The kernel touches no other.
struct BumpFirst {
  static constexpr std::string_view kName = "BumpFirst";

  TensorType infer(Types inputs) const { return inputs[0]; }
  std::string attributes() const { return ""; }
  Traits traits() const { return {.aliased_input = 0}; }
};

struct Running final : Kernel {
  std::function<void(const KernelArgs&)> body;

  void launch(const KernelArgs& args) override { body(args); }
};

struct BackendWithTestOps final : Backend {
  HostDevice host;
  std::vector<float> log;

  Device& device() override { return host; }

  std::vector<Engine> engines(const Call& call) override {
    const auto kernel = std::make_shared<Running>();
    if (call.op.as<Log>()) {
      kernel->body = [this](const KernelArgs& a) {
        log.push_back(*static_cast<float*>(a.inputs[0]));
      };
    } else if (call.op.as<BumpFirst>()) {
      kernel->body = [](const KernelArgs& a) { *static_cast<float*>(a.outputs[0]) += 100; };
    } else {
      return cpu::engines(call);
    }
    return {{"test", [kernel] { return kernel; }}};
  }
};

class OpTraits : public testing::Test {
 protected:
  /// Runs the graph of `b` twice on x = [1, 2, 3], and returns the outputs of the second run.
  std::vector<std::vector<float>> run() {
    Residents residents(backend->host);
    Executable executable(Compiler(backend, {}).compile(prepare(std::move(b).finish(), {})),
                          residents);
    program = executable.program();
    executable.run(std::vector{Tensor::of<float>({3}, {1, 2, 3})});
    backend->log.clear();
    executable.start();
    std::vector<std::vector<float>> outputs;
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      outputs.push_back(executable.output(i).to_vector<float>());
    }
    return outputs;
  }

  std::string ops() const {
    return join(program.launches, " ", [](const Launch& launch) { return launch.info.op; });
  }

  std::shared_ptr<BackendWithTestOps> backend = std::make_shared<BackendWithTestOps>();
  Builder b;
  Value x = b.input("x", {DType::F32, {3}});
  Program program;
};

TEST_F(OpTraits, SideEffectsAreNeverRemovedMergedFoldedOrReordered) {
  b.emit(Log{}, {x});
  b.emit(Log{}, {b.constant(Tensor::of<float>({1}, {7}))});
  b.emit(Log{}, {x});
  run();
  EXPECT_THAT(backend->log, ElementsAre(1, 7, 1));
  EXPECT_THAT(find_hazards(program, Sharing::None),
              ElementsAre(ElementsAre(), ElementsAre(0), ElementsAre(1)));
}

TEST_F(OpTraits, AnAliasedInputWithNoOtherReaderIsOverwritten) {
  b.output("y", b.emit(BumpFirst{}, {b.emit(BumpFirst{}, {b.neg(x)})}));
  EXPECT_THAT(run(), ElementsAre(ElementsAre(199, -2, -3)));
  EXPECT_EQ(ops(), "Pointwise BumpFirst BumpFirst");
  EXPECT_EQ(program.launches[0].outputs[0].buffer, program.outputs[0].operand.buffer);
}

TEST_F(OpTraits, AnAliasedInputThatIsStillNeededIsCopied) {
  const Value bumped = b.emit(BumpFirst{}, {x});  // a step never overwrites its input
  b.output("again", b.emit(BumpFirst{}, {b.reshape(bumped, {3, 1})}));
  b.output("later", b.neg(bumped));
  b.output("constant", b.emit(BumpFirst{}, {b.constant(Tensor::of<float>({2}, {5, 6}))}));
  EXPECT_THAT(run(),
              ElementsAre(ElementsAre(201, 2, 3), ElementsAre(-101, -2, -3), ElementsAre(105, 6)));
}

TEST_F(OpTraits, AnAliasedConcatDoesNotOverwriteAPartThatIsStillNeeded) {
  const Value row = b.reshape(x, {1, 3});
  const Value part = b.matmul(row, b.constant(Tensor::of<float>({3, 1}, {1, 1, 1})));
  const Value bumped = b.emit(BumpFirst{}, {b.concat({part, b.slice(row, 1, 0, 1)}, 0)});
  b.output("y", b.add(bumped, part));
  EXPECT_THAT(run(), ElementsAre(ElementsAre(112, 7)));
}

TEST(Roofline, OfAnAttentionOrRecurrentGradientUsesTheTensorCoresPeak) {
  const View half = View::row_major({DType::F16, {8}});
  const View tape = View::row_major({DType::F32, {8}});
  EXPECT_EQ((Call{AttentionGrad{}, {half, half}}).math(), Math::Fp16);
  EXPECT_EQ((Call{RecurrentGrad{}, {tape, half}}).math(), Math::Fp16);
}

}  // namespace
}  // namespace netlap
