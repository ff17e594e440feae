#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/trial_inputs.h"

namespace netlap {

// T steps, B sequences, D directions and H hidden units with G gates each. All float operands
// share one type and are row-major. The state is carried from step to step in the widened type.

/// The recurrence of an RNN layer, over input projections that a MatMul has computed.
///
/// Inputs: x [T, B, D, G*H], the projections with their biases; r [D, G*H, H]; h0 [D, B, H]; for
/// an LSTM c0 [D, B, H], for a GRU the bias [D, H] of the recurrent part of its third gate; and
/// the i64 lengths [B] if `with_lengths`.
///
/// Outputs: y [T, B, D, H]; the last h [D, B, H]; for an LSTM the last c; and if `with_tape`, the
/// tape, which only RecurrentGrad can read, and then the h that each step began with [T, B, D, H].
struct Recurrent {
  static constexpr std::string_view kName = "Recurrent";
  /// With p = h r', and the gates in this order:
  enum class Cell : uint8_t {
    Tanh,  ///< h = tanh(x + p)
    Relu,  ///< h = relu(x + p)
    Gru,   ///< z, r = sigmoid(x + p); n = tanh(x + r (p + bias)); h = (1 - z) n + z h
    Lstm,  ///< i, o, f = sigmoid(x + p); g = tanh(x + p); c = f c + i g; h = o tanh(c)
  };
  enum class Direction : uint8_t { Forward, Reverse, Both };

  Cell cell = Cell::Lstm;
  Direction direction = Direction::Forward;
  /// From its length on, a sequence keeps its state and its y is zero. A length outside [0, T] is
  /// a Fault::IndexOutOfRange.
  bool with_lengths = false;
  bool with_tape = false;

  bool is_gated() const { return cell == Cell::Gru || cell == Cell::Lstm; }
  int64_t gates() const;
  int64_t directions() const { return direction == Direction::Both ? 2 : 1; }
  /// How many tensors make up the state: h, and an LSTM's c.
  size_t states() const { return cell == Cell::Lstm ? 2 : 1; }
  /// The tape is [T, B, D, tape_rows() * H], in the widened type.
  int64_t tape_rows() const { return is_gated() ? 5 : 1; }

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return {.uses_tensor_cores = true, .tuned = true}; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
  TrialInputs trial_inputs(Types inputs) const;
};

/// Inputs: the tape, r, dy, the gradient of the last h, for an LSTM that of the last c, and the
/// lengths if there are any.
///
/// Outputs: dx, dh0, and for an LSTM dc0, for a GRU dp [T, B, D, G*H]. For the other cells dp is
/// dx. Ordinary ops give the rest: dr sums dp' times the h that each step began with, and the
/// gradient of a GRU's bias sums the third gate of dp, both over T and B.
struct RecurrentGrad {
  static constexpr std::string_view kName = "RecurrentGrad";
  Recurrent recurrent;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const { return recurrent.attributes(); }
  Traits traits() const { return recurrent.traits(); }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
  TrialInputs trial_inputs(Types inputs) const;
};

struct Call;

/// A call of either of the two.
struct RecurrentProblem {
  Recurrent op;
  bool backward = false;
  DType dtype = DType::F32;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t hidden = 0;

  /// Nothing if the call is something else, or an operand is not row-major.
  static std::optional<RecurrentProblem> of(const Call& call);
};

}  // namespace netlap
