// Matrix products, sliding windows and recurrences.
#include <algorithm>

#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"
#include "models/onnx/windows.h"
#include "ops/primitives/reduce.h"

namespace netlap::onnx {
namespace {

/// Unifies the axes that a product sums over, and masks both.
void contract(Padder& p, Padded& a, int64_t a_axis, Padded& b, int64_t b_axis) {
  unify(p, {{&a, a_axis}, {&b, b_axis}});
  a.value = summable(p, a, a_axis);
  b.value = summable(p, b, b_axis);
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

/// An input of [N, C, spatial...] with a fixed number of channels.
Padded image(Padder& p, const Site& op) {
  Padded x = operand(p, op, 0);
  if (x.rank() < 3) Padder::refuse(op.items());
  Padder::fixed(x.shape[1]);
  return x;
}

/// Imports a sliding window over `x`, whose padding is set to what the operator pads with. That is
/// done even if no window reaches it, since Winograd and FFT kernels mix neighbouring positions.
Items slide(Padder& p, const Site& op, const Padded& x, const Shape& kernel, const Tensor& fill) {
  Builder& b = p.builder();
  const Window window = sliding_window(op, b.shape(x.value), kernel);
  const bool pads_to_fit = op.text("auto_pad", "").starts_with("SAME");
  const Value y = import_as_usual(op, {masked(p, x, axis_range(2, x.rank()), fill)})[0].tensor;
  Sizes shape = to_sizes(b.shape(y));
  shape[0] = x.shape[0];
  for (int64_t i = 0; i < window.rank(); ++i) {
    if (!x.is_dynamic(i + 2)) continue;
    const int64_t pads = window.pad_before[i] + window.pad_after[i];
    const Size spare = x.shape[i + 2] + pads - reach(window, kernel, i);
    const bool counts_taps = op.name() == "AveragePool" && !op.flag("count_include_pad");
    const bool borders_differ = (pads_to_fit && window.strides[i] > 1) || (counts_taps && pads > 0);
    if (borders_differ || (op.flag("ceil_mode") && window.strides[i] > 1) ||
        !p.less_equal(0, spare)) {
      Padder::refuse(Sizes{spare});
    }
    shape[i + 2] = spare / window.strides[i] + 1;
  }
  return p.padded(y, shape);
}

Items conv(Padder& p, const Site& op) {
  const Padded x = image(p, op);
  const Builder& b = p.builder();
  return slide(p, op, x, spatial(b.shape(op.ranked(1, x.rank(), x.rank()))),
               identity_of(Fn::Add, b.dtype(x.value)));
}

template <Fn kCombine>
Items pool(Padder& p, const Site& op) {
  if (op.wants(1)) Padder::refuse(op.items());
  const Padded x = image(p, op);
  Items results = slide(p, op, x, op.integers("kernel_shape"),
                        identity_of(kCombine, p.builder().dtype(x.value)));
  results.resize(op.output_count());
  return results;
}

Items conv_transpose(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = image(p, op);
  if (op.find("output_shape") || op.text("auto_pad", "").starts_with("SAME")) {
    Padder::refuse(op.items());
  }
  const Value y = import_as_usual(op, {masked(p, x, axis_range(2, x.rank()), 0)})[0].tensor;
  const Window window = stated_window(op, spatial(b.shape(op[1])));
  Sizes shape = to_sizes(b.shape(y));
  shape[0] = x.shape[0];
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Size missing = Size(b.shape(x.value)[axis]) - x.shape[axis];
    shape[axis] = shape[axis] - missing * window.strides[axis - 2];
    if (!p.less_equal(1, shape[axis])) Padder::refuse(shape);
  }
  return p.padded(y, shape);
}

/// The true number of steps becomes each sequence's length.
Items recurrent(Padder& p, const Site& op) {
  constexpr size_t kLengths = 4;
  Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  if (x.rank() != 3) Padder::refuse(op.items());
  const int64_t time = op.flag("layout") ? 1 : 0;
  const int64_t batch = Padder::fixed(x.shape[1 - time]);
  Padder::fixed(x.shape[2]);
  const Value steps = p.scalar(x.shape[time]);
  Value lengths = b.broadcast(steps, {batch});
  if (op.has(kLengths)) {
    Padder::fixed(product(p.shape(op.items()[kLengths])));
    // A length beyond the true steps is a fault, as it is without padding.
    const Value given = b.cast(operand(p, op, kLengths).value, DType::I64);
    lengths = b.where(b.less_equal(given, steps), given, -1.0);
  }
  Items results =
      import_as_usual(op, {masked(p, x, {time}, 0), {}, {}, {}, b.cast(lengths, DType::I32)});
  Sizes shape = to_sizes(b.shape(results[0].tensor));
  shape[time] = x.shape[time];
  results[0] = p.padded(results[0].tensor, shape);
  return results;
}

}  // namespace

Rules product_rules() {
  return {
      {"AveragePool", pool<Fn::Add>},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"Einsum", einsum},
      {"GRU", recurrent},
      {"Gemm", gemm},
      {"LSTM", recurrent},
      {"MatMul", matmul},
      {"MatMulInteger", matmul},
      {"MaxPool", pool<Fn::Max>},
      {"RNN", recurrent},
  };
}

}  // namespace netlap::onnx
