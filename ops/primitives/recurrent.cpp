#include "ops/primitives/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/launch/call.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The types of a layer's operands.
class Operands {
 public:
  /// `sequence` is any operand that is [T, B, ...].
  Operands(const Recurrent& op, const TensorType& sequence, const TensorType& r)
      : directions_(op.directions()), dtype_(r.dtype) {
    expect_float(r);
    if (sequence.rank() != 4 || r.rank() != 3) {
      fail("expected a sequence of rank 4 and recurrent weights of rank 3, found {} and {}",
           to_string(sequence), to_string(r));
    }
    steps_ = sequence.shape[0];
    batch_ = sequence.shape[1];
    hidden_ = r.shape[2];
    expect_type("the recurrent weights", r, {dtype_, {directions_, op.gates() * hidden_, hidden_}});
  }

  TensorType sequence(int64_t rows) const {
    return {dtype_, {steps_, batch_, directions_, rows * hidden_}};
  }
  TensorType tape(int64_t rows) const { return {widened(dtype_), sequence(rows).shape}; }
  TensorType state() const { return {dtype_, {directions_, batch_, hidden_}}; }
  TensorType bias() const { return {dtype_, {directions_, hidden_}}; }
  TensorType lengths() const { return {DType::I64, {batch_}}; }

 private:
  int64_t directions_;
  DType dtype_;
  int64_t steps_ = 0;
  int64_t batch_ = 0;
  int64_t hidden_ = 0;
};

Layouts all_row_major(std::span<const View> inputs, Types outputs) {
  Layouts layouts;
  for (const View& view : inputs) {
    layouts.copies.push_back(unless_dense(view, all_axes(view.rank())));
  }
  for (const TensorType& type : outputs) layouts.outputs.push_back(all_axes(type.rank()));
  return layouts;
}

}  // namespace

int64_t Recurrent::gates() const {
  if (cell == Cell::Lstm) return 4;
  return cell == Cell::Gru ? 3 : 1;
}

std::vector<TensorType> Recurrent::infer(Types inputs) const {
  expect_inputs(inputs, (is_gated() ? 4 : 3) + (with_lengths ? 1 : 0));
  const Operands operands(*this, inputs[0], inputs[1]);
  expect_type("the projected input", inputs[0], operands.sequence(gates()));
  expect_type("the initial state", inputs[2], operands.state());
  if (cell == Cell::Lstm) expect_type("the initial cell state", inputs[3], operands.state());
  if (cell == Cell::Gru) expect_type("the recurrent bias", inputs[3], operands.bias());
  if (with_lengths) expect_type("the sequence lengths", inputs.back(), operands.lengths());

  std::vector<TensorType> outputs = {operands.sequence(1)};
  outputs.insert(outputs.end(), states(), operands.state());
  if (with_tape) outputs.insert(outputs.end(), {operands.tape(tape_rows()), operands.sequence(1)});
  return outputs;
}

std::string Recurrent::attributes() const {
  constexpr std::array kCells = {"tanh", "relu", "gru", "lstm"};
  constexpr std::array kDirections = {"", " reverse", " bidirectional"};
  return fmt::format("{}{}{}{}", kCells.at(static_cast<size_t>(cell)),
                     kDirections.at(static_cast<size_t>(direction)),
                     with_lengths ? " +lengths" : "", with_tape ? " +tape" : "");
}

double Recurrent::flops(Types inputs, Types /*outputs*/) const {
  return 2 * static_cast<double>(inputs[0].shape[0] * inputs[0].shape[1]) *
         static_cast<double>(inputs[1].count());
}

Layouts Recurrent::layouts(std::span<const View> inputs, Types outputs) const {
  return all_row_major(inputs, outputs);
}

TrialInputs Recurrent::trial_inputs(Types inputs) const {
  // Fast kernels round the state to 16 bits for each product, and approximate tanh.
  TrialInputs trial{.tolerance_factor = 4};
  // With weights in PyTorch's initial range a difference in the state dies away. Larger ones make
  // the recurrence chaotic, so that no two engines agree after a few steps.
  trial.ranges[1] = Interval::around_zero(1 / std::sqrt(inputs[1].shape[2]));
  const auto steps = static_cast<double>(inputs[0].shape[0]);
  if (with_lengths) trial.ranges[inputs.size() - 1] = {std::ceil(steps / 2), steps + 1};
  return trial;
}

std::vector<TensorType> RecurrentGrad::infer(Types inputs) const {
  expect_inputs(inputs, 3 + recurrent.states() + (recurrent.with_lengths ? 1 : 0));
  const Operands operands(recurrent, inputs[0], inputs[1]);
  expect_type("the tape", inputs[0], operands.tape(recurrent.tape_rows()));
  expect_type("the output's gradient", inputs[2], operands.sequence(1));
  for (const TensorType& type : inputs.subspan(3, recurrent.states())) {
    expect_type("the last state's gradient", type, operands.state());
  }
  if (recurrent.with_lengths) expect_type("the lengths", inputs.back(), operands.lengths());

  const TensorType dx = operands.sequence(recurrent.gates());
  std::vector<TensorType> outputs = {dx};
  outputs.insert(outputs.end(), recurrent.states(), operands.state());
  if (recurrent.cell == Recurrent::Cell::Gru) outputs.push_back(dx);
  return outputs;
}

double RecurrentGrad::flops(Types inputs, Types outputs) const {
  return recurrent.flops(inputs, outputs);
}

Layouts RecurrentGrad::layouts(std::span<const View> inputs, Types outputs) const {
  return all_row_major(inputs, outputs);
}

TrialInputs RecurrentGrad::trial_inputs(Types inputs) const {
  TrialInputs trial = recurrent.trial_inputs(inputs);
  if (recurrent.is_gated()) trial.ranges[0] = {0, 1};  // the tape holds the values of the gates
  return trial;
}

std::optional<RecurrentProblem> RecurrentProblem::of(const Call& call) {
  const auto* gradient = call.op.as<RecurrentGrad>();
  const Recurrent* op = gradient != nullptr ? &gradient->recurrent : call.op.as<Recurrent>();
  const auto is_row_major = [](const View& view) { return view.is_dense(all_axes(view.rank())); };
  if (op == nullptr || !std::ranges::all_of(call.inputs, is_row_major) ||
      !std::ranges::all_of(call.outputs, is_row_major)) {
    return std::nullopt;
  }
  const Shape& sequence = call.inputs[0].shape;
  const View& r = call.inputs[1];
  return RecurrentProblem{*op, gradient != nullptr, r.dtype, sequence[0], sequence[1], r.shape[2]};
}

}  // namespace netlap
