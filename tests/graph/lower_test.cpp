// Where values end up in memory: updates in place, Concat without copies, and ResNet-50's plan.
#include <gmock/gmock.h>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "models/builtin/resnet.h"
#include "models/train/step_graph.h"
#include "runtime/base/text.h"
#include "runtime/execute/executable.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::Pair;

std::string ops_of(const Program& program) {
  return join(program.launches, " ", [](const Launch& launch) { return launch.info.op; });
}

class Lowering : public test::OnEveryDevice {};

TEST_P(Lowering, AVariableIsOverwrittenOnlyOnceNothingNeedsItsOldValue) {
  using Next = std::function<Values(Builder&, Value, Value)>;
  // clang-format off
  const std::vector<std::tuple<std::string, Next, std::string>> table = {
      {"step", [](Builder& b, Value p, Value q) { return Values{b.sub(p, q), q}; }, "Pointwise"},
      {"swap", [](Builder&, Value p, Value q) { return Values{q, p}; }, "Copy Copy Copy"},
      {"shift", [](Builder& b, Value p, Value q) { return Values{b.add(p, q), p}; }, "Pointwise"},
      {"rotation", [](Builder& b, Value p, Value q) { return Values{b.add(p, q), b.sub(p, q)}; }, "Pointwise"},
      {"transposed", [](Builder& b, Value p, Value q) { return Values{b.swap_axes(p, 0, 1), q}; }, "Copy Copy"},
      {"reversed", [](Builder& b, Value p, Value q) { return Values{b.add(p, b.slice(p, 1, 47, 48, -1)), q}; },
       "Pointwise Copy"},
      {"centred", [](Builder& b, Value p, Value q) { return Values{b.sub(p, b.mean(p, {1})), q}; }, "Reduce Copy"},
      {"product", [](Builder& b, Value p, Value q) { return Values{b.matmul(p, q), q}; }, "MatMul Copy"},
  };
  // clang-format on
  const TensorType type{F32, {48, 48}};
  for (const auto& [name, next, ops] : table) {
    SCOPED_TRACE(name);
    std::vector<Tensor> state = {random_uniform(type, 1), random_uniform(type, 2)};
    Builder pure;
    Builder b;
    const Values inputs = {pure.input("p", type), pure.input("q", type)};
    const Values variables = {b.variable("p", state[0], false), b.variable("q", state[1], false)};
    for (const Value value : next(pure, inputs[0], inputs[1])) pure.output("", value);
    const Values values = next(b, variables[0], variables[1]);
    for (const int i : {0, 1}) b.update(variables[i], values[i]);
    Residents residents(backend()->device());
    Executable step(compile(std::move(b).finish(), {.tune = false}), residents);
    EXPECT_EQ(ops_of(step.program()), ops);
    residents.write("q", state[1]);
    for (int steps = 0; steps < 3; ++steps) {
      step.run({});
      state = test::interpret(pure.graph(), state);
      EXPECT_LE(relative_error(residents.read("p"), state[0]), 1e-5);
      EXPECT_LE(relative_error(residents.read("q"), state[1]), 1e-5);
    }
  }
}

TEST_P(Lowering, ConcatCopiesOnlyWhatCannotBeWrittenInPlace) {
  using Join = std::function<Value(Builder&, Value, Value)>;
  // clang-format off
  const std::vector<std::pair<Join, std::string>> table = {
      {[](Builder& b, Value p, Value q) { return b.concat({p, q}, 0); }, "MatMul MatMul"},
      {[](Builder& b, Value p, Value q) { return b.concat({b.concat({p, q}, 0), b.exp(p)}, 0); },
       "MatMul MatMul Pointwise"},
      {[](Builder& b, Value p, Value q) { return b.concat({b.exp(p), b.neg(q)}, 1); },
       "MatMul MatMul Pointwise Pointwise"},
      {[](Builder& b, Value p, Value q) { return b.concat({p, q}, 1); }, "MatMul MatMul Copy Copy"},
      {[](Builder& b, Value p, Value q) { return b.concat({p, q, p}, 0); }, "MatMul MatMul Copy"},
  };
  // clang-format on
  for (const auto& [concatenate, ops] : table) {
    Builder b;
    const Value x = b.input("x", {F32, {8, 8}});
    const Value w = b.input("w", {F32, {8, 8}});
    const Values products = {b.matmul(x, w), b.matmul(w, x)};
    b.output("y", concatenate(b, products[0], products[1]));
    const Graph graph = std::move(b).finish();
    EXPECT_EQ(ops_of(compile(graph, {.tune = false})), ops);
    expect_matches_interpreter(graph, 1e-5, {.tune = false});
  }
}

TEST_P(Lowering, OutputsMayBeEmptyRepeatedConstantOrInputs) {
  Builder b;
  const Value x = b.input("x", {F32, {2, 3}});
  const Value none = b.input("none", {F32, {0, 3}});
  for (const Value value : {x, none, b.exp(none), b.exp(x), b.exp(x), b.sum(none, {0})}) {
    b.output("", value);
  }
  expect_matches_interpreter(std::move(b).finish());
}

TEST_P(Lowering, AFaultInAFusedKernelNamesEachOfItsNodes) {
  Builder b;
  b.set_origin(Origin({"less", "Sub"}));
  const Value divisor = b.sub(b.input("x", {I32, {1}}), 1.0);
  b.set_origin(Origin({"ratio", "Div"}));
  b.output("y", b.div(6.0, divisor));
  const Graph graph = std::move(b).finish();
  EXPECT_THAT([&] { run(graph, {Tensor::of<int32_t>({1}, {1})}); },
              testing::ThrowsMessage<InputError>(
                  "Sub \"less\" or Div \"ratio\": integer division by zero"));
}

TEST_P(Lowering, ResNet50InFp16MatchesTheInterpreter) {
  const Graph graph = resnet50(0).import({{F32, {1, 3, 224, 224}}});
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  const Tensor expected = test::interpret(graph, inputs)[0];
  Residents residents(backend()->device());
  Executable model(compile(graph, {.precision = Precision::Fp16, .tune = false}), residents);
  EXPECT_LT(relative_error(model.run(inputs)[0], expected), 1e-2);
  EXPECT_GT(relative_error(model.run(test::random_inputs(graph, 2))[0], expected), 0.1);
}

TEST_P(Lowering, AGpuKeepsTheSignsForAReluGradientAsBits) {
  const auto graph_of = [](int64_t columns, double bound) {
    Builder b;
    const auto input = [&](const char* name) { return b.input(name, {F16, {22000, columns}}); };
    const Value y =
        b.relu(b.mul(b.add(input("x"), input("z")), b.input("scale", {F16, {columns}})));
    const Value dy = b.matmul(y, b.constant(random_uniform({F16, {columns, columns}}, 1)));
    const Value dx = b.where(b.less(bound, y), dy, 0.0);
    b.output("dx", dx);
    b.output("sum", b.sum(b.widen(dx), {0}));
    return std::move(b).finish();
  };
  const auto reads_bits = [&](const Graph& graph) {
    const std::vector<Operand> inputs = compile(graph, {.tune = false}).launches.back().inputs;
    return std::ranges::any_of(inputs, [](const Operand& in) { return in.view.dtype == U8; });
  };
  EXPECT_EQ(reads_bits(graph_of(24, 0)), GetParam() != "cpu");
  EXPECT_FALSE(reads_bits(graph_of(24, 0.5)));
  EXPECT_FALSE(reads_bits(graph_of(28, 0)));
  expect_matches_interpreter(graph_of(24, 0), 1e-3, {.tune = false});
}

NETLAP_ON_EVERY_DEVICE(Lowering);

TEST(Tf32, KeepFp32KeepsAProductOffTheTensorCores) {
  Builder b;
  Value x = b.input("x", {F32, {8, 8}});
  for (const char* name : {"body", "head"}) {
    b.set_origin(Origin({name, "MatMul"}));
    x = b.matmul(x, x);
  }
  b.output("y", x);
  const Compiler compiler(test::emulated_gpu(),
                          {.precision = Precision::Tf32, .keep_fp32 = "head"});
  const Program program = compiler.outline(b.graph());
  EXPECT_EQ(program.launches.at(0).info.math, Math::Tf32);
  EXPECT_EQ(program.launches.at(1).info.math, Math::Fp32);
}

struct Totals {
  std::map<std::string, int> launches;
  double product_flops = 0;
  double bytes = 0;
  std::vector<std::string> notes;  ///< of the launches that only move or convert

  explicit Totals(const Program& program) {
    for (const Launch& launch : program.launches) {
      const LaunchInfo& info = launch.info;
      ++launches[info.op];
      product_flops += info.math == Math::Fp16 ? info.flops : 0;
      bytes += static_cast<double>(info.bytes);
      if (info.op == "Copy" || info.detail == "cast") {
        notes.push_back(info.origin.layer() + ": " + info.note);
      }
    }
  }
};

const CompileOptions kFp16 = {.precision = Precision::Fp16};
const TensorType kImages = {F32, {256, 3, 224, 224}};
constexpr double kForwardFlops = 256 * 2 * 4.089e9;  // torchvision's count of multiply-adds

TEST(ResNet50OnAnH100, InferenceHasNoCopyBetweenItsInputAndItsOutput) {
  const Program program =
      Compiler(test::emulated_gpu(), kFp16).outline(prepare(resnet50(0).import({kImages}), kFp16));
  const Totals totals(program);
  EXPECT_THAT(totals.launches,
              ElementsAre(Pair("Conv", 53), Pair("Copy", 1), Pair("MatMul", 1),
                          Pair("Pointwise", 1), Pair("Pool", 1), Pair("Reduce", 1)));
  EXPECT_THAT(totals.notes,
              ElementsAre("conv1: Conv needs channels-last, but its operand is row-major; converts "
                          "the model's input from f32 to f16",
                          "fc: converts the model's output from f16 to f32"));
  EXPECT_NEAR(totals.product_flops / kForwardFlops, 1, 1e-3);
  // In millions of elements an image: the convolutions write 11.11, and read 10.66 and residuals of
  // 5.52; the pools move 1.10; converting the input moves as much as 0.45. Then the weights.
  EXPECT_NEAR(totals.bytes / (2 * (256 * 28.84e6 + 25.5e6)), 1, 0.01);
  EXPECT_LT(program.arena_bytes, int64_t{3} << 29);
}

TEST(ResNet50OnAnH100, TrainingConvertsNothingInsideTheNetwork) {
  StepWriter writer(resnet50(0), {.optimizer = {.momentum = 0.9}}, kFp16, test::h100());
  const StepGraph step =
      writer.write({{"input", kImages}, {kTarget, {I64, {256}}}}, Purpose::Training);
  const Program program = Compiler(test::emulated_gpu(), kFp16).outline(step.graph);
  Totals totals(program);
  // The first three stages have 14 widening convolutions that are joined to their norms.
  EXPECT_EQ(totals.launches["Conv"], 53 + 14);
  EXPECT_EQ(totals.launches["ConvGradWeight"], 53 - 14);
  EXPECT_EQ(totals.launches["ConvGradInput"], 52);
  std::erase_if(totals.notes,
                [](const std::string& note) { return note.starts_with("optimizer"); });
  EXPECT_THAT(totals.notes, ElementsAre(testing::EndsWith("input from f32 to f16")));
  // Each joined convolution has 51.4 million multiply-adds an image, and its Gram matrix and the
  // correction of its data gradient add a quarter of that each. The stem, with 118 million, needs
  // no data gradient.
  EXPECT_NEAR(totals.product_flops / kForwardFlops, 3 + (14 * 51.4e6 / 2 - 118e6) / 4.089e9, 0.005);
  // Ceilings just above the plan as it is, so that a lost fusion shows.
  EXPECT_LE(program.launches.size(), 500);
  EXPECT_LT(totals.bytes, 78e9);
  EXPECT_LT(program.arena_bytes, 8e9);
}

}  // namespace
}  // namespace netlap
