// The tuner's references for attention and recurrent layers: a wrong engine must lose its race, and
// a right one must not.
#include <gmock/gmock.h>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "ops/cpu/cpu_backend.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/recurrent.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

/// Offers first an engine named "wrong", which computes another op on the same operands.
class WithWrongEngine final : public Backend {
 public:
  WithWrongEngine(std::shared_ptr<Backend> inner, Op other)
      : inner_(std::move(inner)), other_(std::move(other)) {}

  Device& device() override { return inner_->device(); }

  std::vector<Engine> engines(const Call& call) override {
    std::vector<Engine> engines = inner_->engines(call);
    if (call.op.name() != other_.name()) return engines;
    // The CPU's recurrence stands in for the persistent one, which cannot be emulated.
    if (engines.size() == 1)
      engines.insert(engines.begin(), {"cpu", cpu::engines(call).at(0).instantiate});
    Call changed = call;
    changed.op = other_;
    engines.insert(engines.begin(), {"wrong", inner_->engines(changed).at(0).instantiate});
    return engines;
  }

 private:
  std::shared_ptr<Backend> inner_;
  Op other_;
};

class References : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && !test::gpu()) GTEST_SKIP() << test::why_no_gpu();
  }

  static bool on_gpu() { return GetParam() == "gpu"; }

  /// Returns the types of the op's results.
  static std::vector<TensorType> expect_rejected(const Op& op, const Op& wrong,
                                                 const std::vector<TensorType>& types) {
    SCOPED_TRACE(to_string(op));
    Builder b;
    Values inputs;
    for (const TensorType& type : types)
      inputs.push_back(b.input(std::to_string(inputs.size()), type));
    for (const Value result : b.emit_all(op, inputs))
      b.output(std::to_string(result.output), result);
    const auto backend =
        std::make_shared<WithWrongEngine>(on_gpu() ? test::gpu() : test::emulated_gpu(), wrong);
    const Program program = Compiler(backend, {}).compile(std::move(b).finish());
    const auto is_it = [&](const Launch& launch) { return launch.info.op == op.name(); };
    const Choice& choice = std::ranges::find_if(program.launches, is_it)->info.engine_choice;
    EXPECT_THAT(choice.winner, testing::Not(testing::AnyOf("wrong", "plain")));
    EXPECT_THAT(choice.candidates.at(0).rejected, testing::HasSubstr("off by"));
    for (const Measurement& right : std::span(choice.candidates).subspan(1)) {
      EXPECT_THAT(right.rejected, testing::Not(testing::HasSubstr("off by"))) << right.name;
    }
    return op.infer(types);
  }
};

TEST_P(References, RejectAWrongAttention) {
  const int64_t length = on_gpu() ? 1500 : 5;
  const TensorType x{DType::F16, {on_gpu() ? 16 : 1, on_gpu() ? 12 : 2, length, on_gpu() ? 64 : 8}};
  const Attention op{.scale = 0.125, .with_statistics = true};
  const Attention wrong{.scale = 0.13, .with_statistics = true};
  const std::vector<TensorType> results = expect_rejected(op, wrong, {x, x, x});
  expect_rejected(AttentionGrad{op}, AttentionGrad{wrong}, {x, x, x, x, results[1], x});
}

TEST_P(References, RejectAWrongRecurrence) {
  const int64_t hidden = on_gpu() ? 400 : 8;
  const int64_t steps = on_gpu() ? 256 : 4;
  for (const auto cell : {Recurrent::Cell::Lstm, Recurrent::Cell::Tanh}) {
    const Recurrent op{cell, Recurrent::Direction::Forward, true, true};
    const Recurrent wrong{cell, Recurrent::Direction::Reverse, true, true};
    const TensorType r{DType::F16, {1, op.gates() * hidden, hidden}};
    const auto with_state = [&](std::vector<TensorType> types) {
      types.insert(types.end(), op.states(), {DType::F16, {1, 2, hidden}});
      types.push_back({DType::I64, {2}});
      return types;
    };
    const std::vector<TensorType> results = expect_rejected(
        op, wrong, with_state({{DType::F16, {steps, 2, 1, op.gates() * hidden}}, r}));
    expect_rejected(RecurrentGrad{op}, RecurrentGrad{wrong},
                    with_state({results[1 + op.states()], r, results[0]}));
  }
}

INSTANTIATE_TEST_SUITE_P(, References, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
