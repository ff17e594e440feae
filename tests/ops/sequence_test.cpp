// Recurrent layers and CTC: every device against the interpreter.
#include <cmath>
#include <limits>

#include "graph/ir/builder.h"
#include "ops/primitives/ctc.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/recurrent.h"
#include "runtime/base/error.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using Cell = Recurrent::Cell;
using Direction = Recurrent::Direction;

class Sequences : public test::OnEveryDevice {};

Value input(Builder& b, DType dtype, const Shape& shape) {
  return b.input(std::to_string(b.graph().inputs.size()), {dtype, shape});
}

Graph with_outputs(Builder b, const Values& values) {
  for (const Value value : values) b.output(std::to_string(b.graph().outputs.size()), value);
  return std::move(b).finish();
}

struct Layer {
  Recurrent op;
  DType dtype = DType::F32;
  int64_t batch = 0;
  int64_t hidden = 0;
  int64_t steps = 5;

  /// With a tape, the gradient too.
  Graph graph() const {
    Builder b;
    const int64_t directions = op.directions();
    const int64_t rows = op.gates() * hidden;
    const Value r = b.mul(input(b, dtype, {directions, rows, hidden}), 1 / std::sqrt(hidden));
    const auto end_with_states = [&](Values& inputs, bool bias) {
      for (size_t i = 0; i < op.states(); ++i)
        inputs.push_back(input(b, dtype, {directions, batch, hidden}));
      if (bias) inputs.push_back(input(b, dtype, {directions, hidden}));
      const Value shortened = b.apply(Fn::Rem, {b.mul(b.iota({batch}, 0), 2.0), steps + 1.0});
      if (op.with_lengths) inputs.push_back(b.sub(steps + 0.0, shortened));
    };
    Values inputs = {input(b, dtype, {steps, batch, directions, rows}), r};
    end_with_states(inputs, op.cell == Cell::Gru);
    Values results = b.emit_all(op, inputs);
    if (op.with_tape) {
      inputs = {results[1 + op.states()], r, input(b, dtype, b.shape(results[0]))};
      end_with_states(inputs, false);
      for (const Value gradient : b.emit_all(RecurrentGrad{op}, inputs))
        results.push_back(gradient);
    }
    return with_outputs(std::move(b), results);
  }
};

double tolerance_of(DType dtype) {
  if (dtype == DType::BF16) return 2e-2;
  return dtype == DType::F16 ? 3e-3 : 1e-5;
}

TEST_P(Sequences, RecurrentLayers) {
  std::vector<Layer> layers = {{{Cell::Lstm, Direction::Both, true, true}, DType::F32, 3, 37},
                               {{Cell::Gru, Direction::Reverse, true, true}, DType::F16, 2, 12}};
  if (GetParam() == "gpu") {
    layers.insert(layers.end(),
                  {{{Cell::Lstm, Direction::Both, false, true}, DType::F16, 8, 400, 33},
                   {{Cell::Lstm, Direction::Forward}, DType::BF16, 2, 512, 1},
                   {{Cell::Gru, Direction::Both, true, true}, DType::BF16, 11, 100},
                   {{Cell::Tanh, Direction::Both, true, true}, DType::F16, 3, 300},
                   {{Cell::Relu, Direction::Forward, false, true}, DType::F64, 1, 7}});
  }
  for (const Layer& layer : layers)
    expect_matches_interpreter(layer.graph(), tolerance_of(layer.dtype));
}

TEST_P(Sequences, RefusesALengthBeyondTheSequence) {
  Builder b;
  const Value one = input(b, DType::F32, {1, 1, 1});
  const Values inputs = {input(b, DType::F32, {3, 1, 1, 1}), one, one, input(b, DType::I64, {1})};
  const Values results = b.emit_all(Recurrent{Cell::Tanh, Direction::Forward, true}, inputs);
  const Graph graph = with_outputs(std::move(b), results);
  std::vector<Tensor> values = test::random_inputs(graph);
  values[2] = Tensor::of<int64_t>({1}, {4});
  EXPECT_THROW(run(graph, values), InputError);
}

Graph ctc(const Shape& shape, int64_t labels) {
  Builder b;
  const Value scores = b.emit(Softmax{2, true}, {input(b, DType::F32, shape)});
  const Values results =
      b.emit_all(CtcLoss{1}, {scores, input(b, DType::I64, {shape[0], labels}),
                              input(b, DType::I64, {shape[0]}), input(b, DType::I64, {shape[0]})});
  return with_outputs(std::move(b), results);
}

TEST_P(Sequences, CtcCountsAlignments) {
  // With three equally likely classes, each alignment of n frames has the probability 3^-n.
  const Graph graph = ctc({4, 3, 3}, 2);
  std::vector<Tensor> inputs = {Tensor::full({DType::F32, {4, 3, 3}}, 0),
                                Tensor::of<int64_t>({4, 2}, {0, 2, 2, 2, 99, 99, 0, 0}),
                                Tensor::of<int64_t>({4}, {3, 3, 2, 2}),
                                Tensor::of<int64_t>({4}, {2, 2, 0, 2})};
  const std::vector<Tensor> results = run(graph, inputs);
  const std::vector<double> losses = results[0].to_vector<double>();
  EXPECT_NEAR(losses[0], std::log(27.0 / 5), 1e-6);
  EXPECT_NEAR(losses[1], std::log(27.0), 1e-6);  // equal labels need the blank between them
  EXPECT_NEAR(losses[2], std::log(9.0), 1e-6);
  EXPECT_EQ(losses[3], std::numeric_limits<double>::infinity());
  const Tensor fifths =
      Tensor::of<float>({4, 3, 3}, {4, 1, 0, 2, 1, 2, 0, 1, 4, 0, 0, 5, 0, 5, 0, 0, 0, 5,
                                    0, 5, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  for (int i = 0; i < fifths.count(); ++i) {
    EXPECT_NEAR(results[1].values<float>()[i], fifths.values<float>()[i] / -5, 1e-6) << i;
  }
  inputs[3] = Tensor::of<int64_t>({4}, {2, 2, 1, 2});
  EXPECT_THROW(run(graph, inputs), InputError);
}

TEST_P(Sequences, CtcOfALongClip) {
  const Graph graph = ctc({2, 300, 5}, 140);
  std::vector<Tensor> inputs = test::random_inputs(graph);
  for (int64_t& label : inputs[1].values<int64_t>()) label *= 3;
  inputs[2] = Tensor::of<int64_t>({2}, {300, 170});
  inputs[3] = Tensor::of<int64_t>({2}, {140, 31});
  const std::vector<Tensor> expected = test::interpret(graph, inputs);
  const std::vector<Tensor> actual = run(graph, inputs);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_LT(relative_error(actual[i], expected[i]), 1e-5);
}

NETLAP_ON_EVERY_DEVICE(Sequences);

}  // namespace
}  // namespace netlap
