// Matrix products and recurrences.
#include <algorithm>

#include "models/onnx/padding/masks.h"

namespace netlap::onnx {
namespace {

/// Unifies the axes that a product sums over, and masks both.
void contract(Padder& p, Padded& a, int64_t a_axis, Padded& b, int64_t b_axis) {
  unify(p, {{&a, a_axis}, {&b, b_axis}});
  a.value = summable(p, a, a_axis);
  b.value = summable(p, b, b_axis);
}

/// Zeroes the rows of `a` that are padding, if that spares the device their products with `b`.
void skip_padded_rows(Padder& p, Padded& a, const Padded& b) {
  const Builder& builder = p.builder();
  if (!p.skips_zero_rows() || a.rank() < 2 || !builder.is_constant(b.value) ||
      builder.dtype(b.value) != DType::F32)
    return;
  a.value = masked(p, a, all_axes(a.rank() - 1), 0);
  p.note_skipped(a.value);
}

Items matmul(Padder& p, const Site& op) {
  Padded a = operand(p, op, 0);
  Padded b = operand(p, op, 1);
  if (a.rank() == 0 || b.rank() == 0) Padder::refuse(op.items());
  // A zero point would turn a masked element into a term.
  if (op.name() == "MatMulInteger") {
    Padder::fixed(a.shape.back());
    for (size_t i = 2; i < op.items().size(); ++i) {
      if (op.has(i) && p.builder().type(op[i]).count() > 1 && (i == 2 || op.items()[1].dynamic)) {
        Padder::refuse(op.items());
      }
    }
  }
  Sizes shape = broadcast_together(p, {&a, &b}, 2);
  contract(p, a, a.rank() - 1, b, std::max<int64_t>(b.rank() - 2, 0));
  skip_padded_rows(p, a, b);
  if (a.rank() > 1) shape.push_back(a.shape[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape.back());
  return p.padded(import_as_usual(op, {a.value, b.value})[0].tensor, shape);
}

Items gemm(Padder& p, const Site& op) {
  Padded a = operand(p, op, 0);
  Padded b = operand(p, op, 1);
  if (a.rank() != 2 || b.rank() != 2) Padder::refuse(op.items());
  const int64_t a_axis = op.flag("transA") ? 0 : 1;
  const int64_t b_axis = op.flag("transB") ? 1 : 0;
  contract(p, a, a_axis, b, b_axis);
  if (a_axis == 1) skip_padded_rows(p, a, b);
  const Sizes shape = {a.shape[1 - a_axis], b.shape[1 - b_axis]};
  const Sizes bias = op.has(2) ? p.shape(op.items()[2]) : Sizes();
  for (size_t back = 1; back <= std::min<size_t>(bias.size(), 2); ++back) {
    if (bias[bias.size() - back] != 1) Padder::fixed(shape[2 - back]);
  }
  return p.padded(import_as_usual(op, {a.value, b.value})[0].tensor, shape);
}

/// For equations that name every axis and the result.
Items einsum(Padder& p, const Site& op) {
  std::string equation = op.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos) {
    Padder::refuse(op.items());
  }
  const std::string result = equation.substr(arrow + 2);
  std::vector<Padded> operands;
  for (size_t i = 0; i < op.items().size(); ++i) operands.push_back(operand(p, op, i));
  std::map<char, std::vector<std::pair<Padded*, int64_t>>> axes;
  size_t input = 0;
  int64_t axis = 0;
  for (const char label : equation.substr(0, arrow)) {
    if (label == ',') {
      ++input;
      axis = 0;
    } else if (input < operands.size() && axis < operands[input].rank()) {
      axes[label].emplace_back(&operands[input], axis++);
    } else {
      Padder::refuse(op.items());
    }
  }
  std::map<char, Size> sizes;
  for (const auto& [label, uses] : axes) sizes[label] = unify(p, uses);
  for (const auto& [label, uses] : axes) {
    if (result.find(label) != std::string::npos) continue;
    for (const auto& [x, summed] : uses) x->value = masked(p, *x, {summed}, 0);
  }
  Values inputs;
  for (const Padded& x : operands) inputs.push_back(x.value);
  Sizes shape;
  for (const char label : result) shape.push_back(sizes[label]);
  return p.padded(import_as_usual(op, inputs)[0].tensor, shape);
}

/// The true number of steps becomes each sequence's length.
Items recurrent(Padder& p, const Site& op) {
  constexpr size_t kLengths = 4;
  Builder& b = p.builder();
  const int64_t time = op.flag("layout") ? 1 : 0;
  std::map<size_t, Padded> inputs;
  std::vector<std::pair<Padded*, int64_t>> batches;
  for (const size_t input : {size_t{0}, kLengths, kLengths + 1, kLengths + 2}) {
    if (input > 0 && !op.has(input)) continue;
    Padded& x = inputs[input] = operand(p, op, input);
    if (x.rank() != (input == kLengths ? 1 : 3)) Padder::refuse(op.items());
    if (input != kLengths) Padder::fixed(x.shape[2]);
    if (input > kLengths) Padder::fixed(x.shape[time]);
    batches.emplace_back(&x, input == kLengths ? 0 : 1 - time);
  }
  const Size batch = unify(p, batches);
  const Padded& x = inputs[0];
  const Value steps = p.scalar(x.shape[time]);
  Value lengths = b.broadcast(steps, {b.shape(x.value)[1 - time]});
  if (op.has(kLengths)) {
    // A length beyond the true steps is a fault, as it is without padding.
    const Value given = b.cast(masked(p, inputs[kLengths], {0}, 0), DType::I64);
    lengths = b.where(b.less_equal(given, steps), given, -1.0);
  }
  Items results = import_as_usual(op, {masked(p, x, {0, 1}, 0),
                                       {},
                                       {},
                                       {},
                                       b.cast(lengths, DType::I32),
                                       inputs[kLengths + 1].value,
                                       inputs[kLengths + 2].value});
  for (size_t i = 0; i < results.size(); ++i) {
    Sizes shape = to_sizes(b.shape(results[i].tensor));
    if (i == 0) shape[time] = x.shape[time];
    shape[time == 1 ? 0 : shape.size() - 2] = batch;
    results[i] = p.padded(results[i].tensor, shape);
  }
  return results;
}

}  // namespace

Rules product_rules() {
  return {
      {"Einsum", einsum}, {"GRU", recurrent},        {"Gemm", gemm},     {"LSTM", recurrent},
      {"MatMul", matmul}, {"MatMulInteger", matmul}, {"RNN", recurrent},
  };
}

}  // namespace netlap::onnx
