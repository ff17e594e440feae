// Every gradient rule: against finite differences in FP64, and compiled for each device.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "graph/autodiff/gradients.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/ctc.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/recurrent.h"
#include "ops/primitives/reduce.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using In = const Values&;

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Values(Builder&, In)> forward;
  double low = -1;  ///< of the inputs; they end 2 above it
  bool with_zeros = false;
};

Case of_op(const Op& op, std::vector<Shape> shapes, double low = -1) {
  return {to_string(op), std::move(shapes), [op](Builder& b, In x) { return b.emit_all(op, x); },
          low};
}

Value integers(Builder& b, const Shape& shape, const std::vector<int64_t>& values) {
  return b.constant(Tensor::of(shape, values));
}

std::vector<Case> pointwise_cases() {
  std::vector<Case> cases;
  for (auto fn = Fn::Neg; fn <= Fn::Max; fn = static_cast<Fn>(static_cast<int>(fn) + 1)) {
    if (fn == Fn::GeluSlope || fn == Fn::GeluTanhSlope) continue;  // only gradients contain these
    const bool positive = fn == Fn::Sqrt || fn == Fn::Log || fn == Fn::Acosh || fn == Fn::Pow;
    cases.push_back(
        of_op(Pointwise{fn}, std::vector<Shape>(info_of(fn).arity, {6}), positive ? 1.1 : -1));
  }
  cases.push_back({"where", {{2, 3}, {3}}, [](Builder& b, In x) -> Values {
                     return {b.where(b.less(x[0], 0.0), b.mul(x[0], x[1]), x[1])};
                   }});
  return cases;
}

std::vector<Case> movement_cases() {
  std::vector<Case> cases = {
      {"views",
       {{2, 3, 4}},
       [](Builder& b, In x) -> Values {
         return {b.reshape(b.transpose(x[0], {1, 2, 0}), {6, 4}),
                 b.broadcast(b.slice(x[0], 1, 1, 1), {5, 2, 3, 4})};
       }},
      {"strided slices",
       {{5, 8}},
       [](Builder& b, In x) -> Values {
         return {b.slice(b.slice(x[0], 0, 1, 2, 2), 1, 6, 3, -3), b.slice(x[0], 0, 4, 5, -1)};
       }},
      of_op(Pad{{1, 0}, {2, 1}, {5, 4}}, {{2, 3}}),
      of_op(Concat{1}, {{2, 1}, {2, 3}, {2, 2}}),
      {"take",
       {{4, 3}},
       [](Builder& b, In x) -> Values { return {b.take(x[0], integers(b, {3}, {3, -1, 0}), 0)}; }},
      {"lookups before and after another reader of their table",
       {{4, 3}},
       [](Builder& b, In x) -> Values {
         const Value before = b.take(x[0], integers(b, {4}, {3, 1, 1, 0}), 0);
         const Value product = b.mul(before, x[0]);
         return {b.mul(product, b.take(x[0], integers(b, {4}, {2, 2, 0, 1}), 0))};
       }},
      {"scatter", {{5}, {2}}, [](Builder& b, In x) -> Values {
         return {b.emit(Scatter{0}, {x[0], integers(b, {2}, {3, 0}), x[1]})};
       }}};
  for (const Fn fn : {Fn::Add, Fn::Mul, Fn::Min, Fn::Max}) {
    const auto scatter = [fn](Builder& b, In x) -> Values {
      return {b.emit(Scatter{0, fn}, {x[0], integers(b, {6}, {0, 1, 1, 2, 2, 3}), x[1]})};
    };
    cases.push_back({to_string(Scatter{0, fn}), {{5}, {6}}, scatter, -1, fn == Fn::Mul});
  }
  return cases;
}

std::vector<Case> reduction_cases() {
  const Window window{{2, 1}, {1, 2}, {1, 0}, {1, 1}};
  std::vector<Case> cases = {
      of_op(Softmax{1}, {{2, 4, 2}}),
      of_op(Softmax{1, true}, {{3, 4}}),
      of_op(Norm{{0, 2}}, {{3, 2, 4}, {1, 2, 1}, {1, 2, 1}}),
      of_op(Norm{{1}}, {{3, 5}, {1, 5}, {1, 5}}),
      of_op(Norm{{2, 3}}, {{2, 2, 2, 3}, {1, 2, 2, 1}, {1, 2, 2, 1}}),
      of_op(Norm{{1}, 1e-3, false}, {{3, 5}, {1, 5}, {1, 1}}),
      of_op(Norm{.axes = {2}, .group = 2}, {{2, 4, 3}, {1, 4, 1}, {1, 4, 1}}),
      of_op(ConvNorm{}, {{3, 2, 2, 2}, {4, 2, 1, 1}, {1, 4, 1, 1}, {1, 4, 1, 1}}),
      {"norm and relu",
       {{6, 2}, {1, 2}, {1, 2}},
       [](Builder& b, In x) -> Values { return {b.relu(b.emit(Norm{{0}}, x))}; }},
      of_op(Pool{Pool::Kind::Max, {3, 2}, window}, {{1, 2, 5, 4}}),
      of_op(Pool{Pool::Kind::Average, {3, 2}, window}, {{1, 2, 5, 4}})};
  for (const Fn fn : {Fn::Add, Fn::Mul, Fn::Min, Fn::Max}) {
    cases.push_back(of_op(Reduce{fn, {0, 2}}, {{2, 3, 2}}));
  }
  for (const Op& op : {Op(Scan{Fn::Add, 1}), Op(Scan{Fn::Mul, 1}), Op(Reduce{Fn::Mul, {1}})}) {
    cases.push_back(of_op(op, {{3, 4}}));
    cases.back().with_zeros = true;
  }
  return cases;
}

std::vector<Case> product_cases() {
  const Window window{{2, 1}, {1, 2}, {1, 0}, {0, 1}};
  const Epilogue all{true, true, Fn::Relu};
  return {of_op(Conv{window, 2}, {{2, 4, 5, 4}, {2, 2, 3, 2}}),
          of_op(Conv{Window::plain(1, 1), 1, all}, {{2, 2, 4}, {3, 2, 3}, {3}, {2, 3, 4}}),
          of_op(ConvGradInput{window, 2, {1, 4, 5, 4}}, {{1, 2, 2, 3}, {2, 2, 3, 2}}),
          of_op(MatMul{}, {{2, 3, 4}, {2, 4, 2}}),
          of_op(MatMul{all}, {{2, 3, 4}, {4, 2}, {2}, {2, 3, 2}}),
          {"transposed operands", {{4, 3}, {2, 4}}, [](Builder& b, In x) -> Values {
             return {b.matmul(b.swap_axes(x[0], 0, 1), b.swap_axes(x[1], 0, 1))};
           }}};
}

std::vector<Case> sequence_cases() {
  std::vector<Case> cases = {
      of_op(Attention{0.5, true}, {{1, 2, 3, 2}, {1, 2, 3, 2}, {1, 2, 3, 2}}),
      of_op(Attention{0.7, false, true}, {{2, 1, 2, 2}, {2, 1, 3, 2}, {2, 1, 3, 1}, {1, 1, 1, 3}}),
      {"ctc", {{2, 5, 3}}, [](Builder& b, In x) -> Values {
         return {b.emit(CtcLoss{}, {b.emit(Softmax{2, true}, x), integers(b, {2, 2}, {1, 1, 2, 0}),
                                    integers(b, {2}, {5, 3}), integers(b, {2}, {2, 1})})};
       }}};
  using enum Recurrent::Cell;
  for (const Recurrent::Cell cell : {Tanh, Relu, Gru, Lstm}) {
    const Recurrent op{cell, Recurrent::Direction::Both, true};
    std::vector<Shape> shapes = {{3, 2, 2, op.gates() * 2}, {2, op.gates() * 2, 2}, {2, 2, 2}};
    if (op.is_gated()) shapes.push_back(cell == Gru ? Shape{2, 2} : Shape{2, 2, 2});
    cases.push_back({to_string(op), shapes, [op](Builder& b, Values x) {
                       x.push_back(integers(b, {2}, {3, 2}));
                       return b.emit_all(op, x);
                     }});
  }
  return cases;
}

std::vector<std::vector<Case>> all_cases() {
  return {pointwise_cases(), movement_cases(), reduction_cases(), product_cases(),
          sequence_cases()};
}

std::vector<Tensor> inputs_for(const Case& c, DType dtype) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : c.shapes) {
    const Tensor x = random_uniform({DType::F64, shape}, inputs.size() + 1, c.low, c.low + 2);
    // In a [3,4] that makes a row with two zeros, a row with one, and a row with none.
    for (const int64_t i : {1, 2, 4}) {
      if (c.with_zeros) x.values<double>()[i] = 0;
    }
    inputs.push_back(x.cast(dtype));
  }
  return inputs;
}

/// Adds the case's inputs to `x`, and returns a randomly weighted sum of all its results.
Value add_score(Builder& b, const Case& c, DType dtype, Values& x) {
  for (const Shape& shape : c.shapes) {
    x.push_back(b.input(fmt::format("{} {}", c.name, x.size()), {dtype, shape}));
  }
  Value score = b.scalar(0, dtype);
  for (const Value y : c.forward(b, x)) {
    const Value terms = b.mul(y, b.constant(random_uniform(b.type(y), 99 + y.output)));
    score = b.add(score, b.reshape(b.sum(terms, all_axes(b.rank(y))), {}));
  }
  return score;
}

/// Its outputs are the gradients of all inputs of all cases.
Graph gradient_graph(const std::vector<Case>& cases, DType dtype) {
  Builder b;
  for (const Case& c : cases) {
    Values x;
    const Value score = add_score(b, c, dtype, x);
    for (const Value gradient : add_gradients(b, score, b.scalar(1, dtype), x)) {
      b.output(fmt::format("{} {}", c.name, b.graph().outputs.size()), gradient);
    }
  }
  return std::move(b).finish();
}

void expect_matches_differences(const Case& c) {
  constexpr double kStep = 1e-6;
  Builder b;
  Values x;
  b.output("score", add_score(b, c, DType::F64, x));
  const Graph forward = std::move(b).finish();
  const std::vector<Tensor> inputs = inputs_for(c, DType::F64);
  const std::vector<Tensor> gradients = test::interpret(gradient_graph({c}, DType::F64), inputs);
  for (size_t k = 0; k < inputs.size(); ++k) {
    for (int64_t i = 0; i < inputs[k].count(); ++i) {
      double& element = inputs[k].values<double>()[i];
      const auto score_at = [&, middle = element](double offset) {
        element = middle + offset;
        const double score = test::interpret(forward, inputs)[0].values<double>()[0];
        element = middle;
        return score;
      };
      const double slope = (score_at(kStep) - score_at(-kStep)) / (2 * kStep);
      ASSERT_NEAR(gradients[k].values<double>()[i], slope, 1e-7 * (1 + std::abs(slope)))
          << "input " << k << ", element " << i;
    }
  }
}

TEST(Autodiff, EveryRuleMatchesFiniteDifferences) {
  for (const std::vector<Case>& family : all_cases()) {
    for (const Case& c : family) {
      SCOPED_TRACE(c.name);
      expect_matches_differences(c);
    }
  }
}

TEST(Autodiff, TiesShareTheGradient) {
  const Case ties{
      "ties", {{4}}, [](Builder& b, In x) { return Values{b.reduce(Fn::Max, x[0], {0})}; }};
  const std::vector<double> found = test::interpret(gradient_graph({ties}, DType::F64),
                                                    {Tensor::of<double>({4}, {2, 1, 2, 0})})[0]
                                        .to_vector<double>();
  const double half = random_uniform({DType::F64, {1}}, 99).values<double>()[0] / 2;
  EXPECT_THAT(found, testing::ElementsAre(half, 0, half, 0));
}

TEST(Autodiff, AddsOnlyWhatIsNeededAndRunsNothingTwice) {
  Builder forward;
  const Value x = forward.input("x", {DType::F32, {1, 1, 4, 4}});
  const Value w = forward.input("w", {DType::F32, {1, 1, 1, 1}});
  const Value y = forward.emit(Conv{Window::plain(2)}, {x, w});
  forward.output("y", forward.emit(Pool{Pool::Kind::Max, {2, 2}, Window::plain(2)}, {y}));
  Graph graph = std::move(forward).finish();
  EXPECT_TRUE(keep_for_gradients(graph));
  EXPECT_FALSE(keep_for_gradients(graph));
  Builder b(graph);
  const Value pooled = graph.outputs[0].value;
  b.output("dw", add_gradients(b, pooled, pooled, {graph.inputs[1]})[0]);
  graph = std::move(b).finish();
  EXPECT_EQ(graph.count<Pool>(), 1);
  EXPECT_EQ(graph.count<ConvGradInput>(), 0);
  EXPECT_EQ(graph.count<ConvGradWeight>(), 1);
  EXPECT_EQ(graph.nodes.back().origin.phase(), Phase::Backward);
}

TEST(Autodiff, AnOpWithoutAGradientIsNamed) {
  Builder b;
  const Value x = b.input("x", {DType::F32, {1, 1, 2}});
  b.set_origin(Origin({"/odd/Op", "Odd"}));
  const Value y = b.emit(ConvGradWeight{Window::plain(1), 1, {1, 1, 1}}, {x, x});
  EXPECT_THAT([&] { add_gradients(b, y, y, {x}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("Odd \"/odd/Op\"")));
}

class CompiledGradients : public test::OnEveryDevice {};

TEST_P(CompiledGradients, MatchTheInterpreterInFp64) {
  for (const std::vector<Case>& family : all_cases()) {
    std::vector<Tensor> narrow;
    std::vector<Tensor> wide;
    for (const Case& c : family) {
      for (const Tensor& x : inputs_for(c, DType::F32)) {
        narrow.push_back(x);
        wide.push_back(x.cast(DType::F64));
      }
    }
    const Graph graph = gradient_graph(family, DType::F32);
    const std::vector<Tensor> expected = test::interpret(gradient_graph(family, DType::F64), wide);
    const std::vector<Tensor> found = run(graph, narrow, {.tune = false});
    for (size_t i = 0; i < found.size(); ++i) {
      EXPECT_LT(relative_error(found[i], expected[i]), 2e-5) << graph.outputs[i].name;
    }
  }
}

NETLAP_ON_EVERY_DEVICE(CompiledGradients);

}  // namespace
}  // namespace netlap
