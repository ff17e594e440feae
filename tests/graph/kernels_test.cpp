#include <gmock/gmock.h>

#include <functional>

#include "graph/ir/builder.h"
#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tests/support/cases.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class Kernels : public test::OnEveryDevice {};

TEST_P(Kernels, MatchTheInterpreter) {
  for (const test::Case& one : test::kernel_cases()) {
    SCOPED_TRACE(one.name);
    expect_matches_interpreter(one.graph, one.tolerance);
  }
}

TEST_P(Kernels, IntegerDivisionByZeroNamesTheNode) {
  Builder b;
  b.set_origin(Origin({"ratio", "Div"}));
  b.output("y", b.div(6.0, b.input("x", {DType::I32, {3}})));
  const Graph graph = std::move(b).finish();
  EXPECT_THAT(run(graph, {Tensor::of<int32_t>({3}, {1, -2, 4})})[0].to_vector<int32_t>(),
              testing::ElementsAre(6, -3, 1));
  EXPECT_THAT([&] { run(graph, {Tensor::of<int32_t>({3}, {1, 0, 4})}); },
              testing::ThrowsMessage<InputError>("Div \"ratio\": integer division by zero"));
}

TEST_P(Kernels, LargeOnesAreRightInEveryGeometry) {
  if (!backend()->target().is_gpu) GTEST_SKIP() << "only a GPU has geometries";
  const std::vector<std::function<Value(Builder&, Value)>> works = {
      [](Builder& b, Value x) { return b.mul(x, b.input("scale", {DType::F32, {776}})); },
      [](Builder& b, Value x) { return b.sum(x, {0}); },
      [](Builder& b, Value x) { return b.sub(x, b.mean(x, {1})); },
      // The scale and the bias wait in shared memory, and the last block lacks some rows.
      [](Builder& b, Value x) {
        const Value scaled = b.mul(x, b.input("scale", {DType::F32, {776}}));
        return b.add(b.sub(scaled, b.mean(scaled, {1})), b.input("bias", {DType::F32, {776}}));
      }};
  for (const auto& work : works) {
    Builder b;
    b.set_origin(Origin({"work", "Work"}));
    b.output("y", work(b, b.input("x", {DType::F32, {2111, 776}})));
    const Graph graph = std::move(b).finish();
    const std::vector<Measurement> offered =
        compile(graph, {.tune = false}).launches.at(0).info.engine_choice.candidates;
    EXPECT_GT(offered.size(), 1);
    for (const Measurement& engine : offered) {
      SCOPED_TRACE(engine.name);
      expect_matches_interpreter(graph, 1e-5, {.tune = false, .pins = {{"work", engine.name}}});
    }
  }
}

TEST_P(Kernels, AReductionGetsTheRightNumbersForItsElements) {
  Builder b;
  const Value x = b.input("x", {DType::I32, {6, 40}});
  const Value numbers = b.cast(b.iota({240}, 0), DType::I32);
  const auto weighted_by = [&](Value weights) { b.output("", b.sum(b.mul(x, weights), {1})); };
  weighted_by(b.reshape(numbers, {6, 40}));
  weighted_by(b.swap_axes(b.reshape(numbers, {40, 6}), 0, 1));
  weighted_by(b.slice(numbers, 0, 0, 40, 3));
  weighted_by(b.slice(numbers, 0, 7, 40));
  weighted_by(b.slice(numbers, 0, 39, 40, -1));
  const Graph graph = std::move(b).finish();
  const std::vector<Tensor> inputs = {random_uniform({DType::I32, {6, 40}}, 1, -9, 9)};
  const std::vector<Tensor> expected = test::interpret(graph, inputs);
  const std::vector<Tensor> actual = run(graph, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].to_vector<int32_t>(), expected[i].to_vector<int32_t>()) << "output " << i;
  }
}

NETLAP_ON_EVERY_DEVICE(Kernels);

}  // namespace
}  // namespace netlap
