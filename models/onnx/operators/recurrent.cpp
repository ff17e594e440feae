// The usual forms of RNN, GRU and LSTM become one Recurrent. The others are unrolled.
#include "ops/primitives/recurrent.h"

#include <algorithm>

#include "models/files/file_kind.h"
#include "models/onnx/operators.h"
#include "models/onnx/piecewise.h"

namespace netlap::onnx {
namespace {

using Cell = Recurrent::Cell;

struct Activation {
  std::string name;  ///< in lower case
  double alpha = 0;
  double beta = 0;

  Value operator()(Builder& b, const Site& op, Value x) const {
    const auto affine = [&] { return b.add(b.mul(x, alpha), beta); };
    if (name == "sigmoid") return b.apply(Fn::Sigmoid, {x});
    if (name == "tanh") return b.apply(Fn::Tanh, {x});
    if (name == "relu") return b.relu(x);
    if (name == "affine") return affine();
    if (name == "hardsigmoid") return clamp(b, op, affine(), 0, 1, AtBound::Stops);
    if (name == "leakyrelu") return unless_positive(b, x, b.mul(x, alpha));
    if (name == "thresholdedrelu") return b.where(b.less(alpha, x), x, 0.0);
    if (name == "scaledtanh") return b.mul(b.apply(Fn::Tanh, {b.mul(x, beta)}), alpha);
    if (name == "softsign") return b.div(x, b.add(b.apply(Fn::Abs, {x}), 1.0));
    if (name == "elu") return exponential_linear(b, x, alpha);
    if (name != "softplus") fail("there is no activation \"{}\"", name);
    return softplus_of(b, x);
  }
};

/// Those of the first direction, then those of the second. Each takes as many of the listed
/// alphas and betas as it has use for.
std::vector<Activation> activations_of(const Site& op, const Names& usual, int64_t directions) {
  Names names = op.texts("activations");
  if (names.empty()) {
    for (int64_t i = 0; i < directions; ++i) names.insert(names.end(), usual.begin(), usual.end());
  }
  if (names.size() < usual.size() * directions) {
    fail("it needs {} activations, but has {}", usual.size() * directions, names.size());
  }
  std::vector<double> alphas = op.numbers("activation_alpha");
  std::vector<double> betas = op.numbers("activation_beta");
  const auto next = [](std::vector<double>& listed, double fallback) {
    if (listed.empty()) return fallback;
    const double value = listed.front();
    listed.erase(listed.begin());
    return value;
  };
  std::vector<Activation> activations;
  for (size_t i = 0; i < usual.size() * directions; ++i) {
    Activation& f = activations.emplace_back();
    f.name = lower_case(names[i]);
    if (f.name == "leakyrelu") f.alpha = next(alphas, 0.01);
    if (f.name == "elu" || f.name == "thresholdedrelu") f.alpha = next(alphas, 1);
    if (f.name == "affine" || f.name == "scaledtanh" || f.name == "hardsigmoid") {
      f.alpha = next(alphas, f.name == "hardsigmoid" ? 0.2 : 1);
      f.beta = next(betas, f.name == "hardsigmoid" ? 0.5 : (f.name == "affine" ? 0 : 1));
    }
  }
  return activations;
}

/// A layer's operands as Recurrent takes them.
struct Layer {
  Recurrent op;
  std::vector<Activation> activations;
  int64_t hidden = 0;
  Value x;
  Value r;
  Values state;  ///< h, and an LSTM's c
  Value gru_bias;
  Value lengths;
};

Layer layer_of(Builder& b, const Site& op, Cell cell) {
  const std::string_view way = op.choice("direction", {"forward", "reverse", "bidirectional"});
  Layer layer{{.cell = cell, .with_lengths = op.has(4)}};
  if (way != "forward") {
    layer.op.direction =
        way == "reverse" ? Recurrent::Direction::Reverse : Recurrent::Direction::Both;
  }
  const auto time_major = [&](size_t input) {
    return op.flag("layout") ? b.swap_axes(op.ranked(input, 3, 3), 0, 1) : op.ranked(input, 3, 3);
  };
  const Value x = time_major(0);
  const Shape& shape = b.shape(x);
  const DType dtype = b.dtype(x);
  const int64_t d = layer.op.directions();
  const int64_t h = layer.hidden = b.shape(op.ranked(2, 3, 3))[2];
  const int64_t width = layer.op.gates() * h;
  bounded(op.integer("hidden_size", h), h, h, "hidden_size");
  expect_type("W", b.type(op[1]), {dtype, {d, width, shape[2]}});
  expect_type("R", b.type(layer.r = op[2]), {dtype, {d, width, h}});

  const Value biases = op.has(3) ? op[3] : b.full({dtype, {d, 2 * width}}, 0);
  expect_type("B", b.type(biases), {dtype, {d, 2 * width}});
  Value recurrent_bias = b.slice(biases, 1, width, width);
  if (cell == Cell::Gru) {
    layer.gru_bias = b.slice(recurrent_bias, 1, 2 * h, h);
    recurrent_bias = b.pad(b.slice(recurrent_bias, 1, 0, 2 * h), {0, 0}, {0, h});
  }
  const Value bias = b.reshape(b.add(b.slice(biases, 1, 0, width), recurrent_bias), {d * width});
  const Value weight = b.swap_axes(b.reshape(op[1], {d * width, shape[2]}), 0, 1);
  layer.x = b.reshape(b.add(b.matmul(x, weight), bias), {shape[0], shape[1], d, width});

  const TensorType state{dtype, {d, shape[1], h}};
  for (size_t input = 5; input < 5 + layer.op.states(); ++input) {
    layer.state.push_back(op.has(input) ? time_major(input) : b.full(state, 0));
    expect_type("an initial state", b.type(layer.state.back()), state);
  }
  if (op.has(4)) {
    expect_type("sequence_lens", b.type(layer.lengths = op.indices(4)), {DType::I64, {shape[1]}});
  }
  return layer;
}

/// One direction of a layer, a step at a time. Its tensors are [batch, units].
class Unrolled {
 public:
  Unrolled(Builder& b, const Site& op, const Layer& layer, int64_t direction)
      : b_(b), op_(op), layer_(layer), direction_(direction), r_(b.swap_axes(own(layer.r), 0, 1)) {}

  /// y [T, B, H], and then the last state.
  Values run() {
    const int64_t steps = bounded(b_.shape(layer_.x)[0], 1, kMostTrips, "the number of steps");
    const bool backward = direction_ == 1 || layer_.op.direction == Recurrent::Direction::Reverse;
    Values state;
    for (const Value initial : layer_.state) state.push_back(own(initial));
    Values outputs(steps);
    for (int64_t i = 0; i < steps; ++i) {
      op_.expect_within_limits();
      const int64_t t = backward ? steps - 1 - i : i;
      const Values next = step(select(b_, select(b_, layer_.x, 2, direction_), 0, t), state);
      const Value live = layer_.lengths
                             ? b_.less(static_cast<double>(t), b_.unsqueeze(layer_.lengths, 1))
                             : b_.scalar(1, DType::Bool);
      outputs[t] = b_.where(live, next[0], 0.0);
      for (size_t s = 0; s < state.size(); ++s) state[s] = b_.where(live, next[s], state[s]);
    }
    state.insert(state.begin(), stack(b_, outputs, 0));
    return state;
  }

 private:
  Value own(Value both) { return select(b_, both, 0, direction_); }
  Value gate(Value gates, int64_t index) {
    return b_.slice(gates, b_.rank(gates) - 1, index * layer_.hidden, layer_.hidden);
  }

  Value activate(size_t which, Value x, bool clipped = true) {
    if (clipped && op_.find("clip")) {
      x = clamp(b_, op_, x, -op_.number("clip"), op_.number("clip"), AtBound::Passes);
    }
    const size_t each = layer_.activations.size() / layer_.op.directions();
    return layer_.activations[direction_ * each + which](b_, op_, x);
  }

  Values step(Value x, const Values& state) {
    if (layer_.op.cell == Cell::Gru) return {gru_step(x, state[0])};
    const Value sums = b_.add(x, b_.matmul(state[0], r_));
    return layer_.op.cell == Cell::Lstm ? lstm_step(sums, state[1]) : Values{activate(0, sums)};
  }

  Value gru_step(Value x, Value h) {
    const auto recur = [&](Value from, int64_t index) { return b_.matmul(from, gate(r_, index)); };
    const Value update = activate(0, b_.add(gate(x, 0), recur(h, 0)));
    const Value reset = activate(0, b_.add(gate(x, 1), recur(h, 1)));
    const Value bias = own(layer_.gru_bias);
    const Value memory = op_.flag("linear_before_reset") ? b_.mul(reset, b_.add(recur(h, 2), bias))
                                                         : b_.add(recur(b_.mul(reset, h), 2), bias);
    const Value fresh = activate(1, b_.add(gate(x, 2), memory));
    return b_.add(fresh, b_.mul(update, b_.sub(h, fresh)));
  }

  Values lstm_step(Value sums, Value c) {
    const auto open = [&](int64_t index, Value seen) {
      const Value sum = gate(sums, index);
      return activate(0, op_.has(7) ? b_.add(sum, b_.mul(gate(own(op_[7]), index), seen)) : sum);
    };
    const Value input = open(0, c);
    const Value forget = op_.flag("input_forget") ? b_.sub(1.0, input) : open(2, c);
    const Value next = b_.add(b_.mul(forget, c), b_.mul(input, activate(1, gate(sums, 3))));
    return {b_.mul(open(1, next), activate(2, next, false)), next};
  }

  Builder& b_;
  const Site& op_;
  const Layer& layer_;
  int64_t direction_;
  Value r_;
};

Values unroll(Builder& b, const Site& op, const Layer& layer) {
  if (op.has(7)) {
    expect_type("P", b.type(op[7]), {b.dtype(layer.x), {layer.op.directions(), 3 * layer.hidden}});
  }
  std::vector<Values> parts(1 + layer.state.size());
  for (int64_t direction = 0; direction < layer.op.directions(); ++direction) {
    const Values results = Unrolled(b, op, layer, direction).run();
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Values joined;
  for (const Values& both : parts) joined.push_back(stack(b, both, joined.empty() ? 2 : 0));
  return joined;
}

Values emit_layer(Builder& b, const Layer& layer) {
  Values inputs = {layer.x, layer.r};
  inputs.insert(inputs.end(), layer.state.begin(), layer.state.end());
  if (layer.gru_bias) inputs.push_back(layer.gru_bias);
  if (layer.lengths) inputs.push_back(layer.lengths);
  return b.emit_all(layer.op, inputs);
}

Items recurrent(Builder& b, const Site& op, Cell cell, const Names& usual) {
  Layer layer = layer_of(b, op, cell);
  layer.activations = activations_of(op, usual, layer.op.directions());
  const auto all_are = [&](const Names& names) {
    size_t i = 0;
    return std::ranges::all_of(layer.activations, [&](const Activation& f) {
      return f.name == names[i++ % names.size()];
    });
  };
  const bool rectified = cell == Cell::Tanh && all_are({"relu"});
  if (rectified) layer.op.cell = Cell::Relu;
  const bool is_usual = (rectified || all_are(usual)) && !op.find("clip") && !op.has(7) &&
                        !op.flag("input_forget") &&
                        (cell != Cell::Gru || op.flag("linear_before_reset"));
  Values results = is_usual ? emit_layer(b, layer) : unroll(b, op, layer);
  results[0] = b.transpose(results[0], op.flag("layout") ? Axes{1, 0, 2, 3} : Axes{0, 2, 1, 3});
  for (size_t i = 1; i < results.size() && op.flag("layout"); ++i)
    results[i] = b.swap_axes(results[i], 0, 1);
  return results;
}

Items rnn(Builder& b, const Site& op) { return recurrent(b, op, Cell::Tanh, {"tanh"}); }
Items gru(Builder& b, const Site& op) { return recurrent(b, op, Cell::Gru, {"sigmoid", "tanh"}); }
Items lstm(Builder& b, const Site& op) {
  return recurrent(b, op, Cell::Lstm, {"sigmoid", "tanh", "tanh"});
}

}  // namespace

Operators recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace netlap::onnx
