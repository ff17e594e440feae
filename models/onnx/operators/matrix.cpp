#include <algorithm>
#include <map>

#include "models/onnx/operators.h"
#include "ops/primitives/movement.h"

namespace netlap::onnx {
namespace {

Items matmul(Builder& b, const Site& op) { return b.matmul(op[0], op[1]); }

Items gemm(Builder& b, const Site& op) {
  Value left = op.opset() < 29 ? op.ranked(0, 2, 2) : op[0];
  Value right = op.ranked(1, 2, 2);
  const int64_t rank = b.rank(left);
  if (op.flag("transA") && rank > 1) left = b.swap_axes(left, rank - 2, rank - 1);
  if (op.flag("transB")) right = b.swap_axes(right, 0, 1);
  const double alpha = op.number("alpha", 1);
  const double beta = op.has(2) ? op.number("beta", 1) : 0;
  // Integers are scaled by floats too.
  const bool exact = is_float(b.dtype(left)) || (alpha == 1 && (beta == 0 || beta == 1));
  const auto scaled = [&](Value x, double factor) {
    return b.mul(exact ? x : b.cast(x, DType::F64), factor);
  };
  Value y = scaled(b.matmul(left, right), alpha);
  if (beta != 0) y = b.add(y, b.broadcast(scaled(op[2], beta), b.shape(y)));
  return b.cast(y, b.dtype(left));
}

/// Gaussian elimination with partial pivoting, written out for all matrices at once.
Items determinant(Builder& b, const Site& op) {
  const Shape& shape = b.shape(op.ranked(0, 2, kMostAxes));
  const int64_t size = bounded(shape.back(), 0, 1024, "the matrices' size");
  const Shape batch = part(shape, 0, std::ssize(shape) - 2);
  if (shape[batch.size()] != size) fail("{} is not square", to_string(b.type(op[0])));
  Value rest = b.widen(b.reshape(op[0], {element_count(batch), size, size}));
  Value product = b.full({b.dtype(rest), {element_count(batch), 1, 1}}, 1);
  for (int64_t n = size; n > 0; --n) {
    op.expect_within_limits();
    const Value sizes = b.apply(Fn::Abs, {b.slice(rest, 2, 0, 1)});
    const Value best = b.slice(b.emit(ArgSort{1, true}, {sizes}), 1, 0, 1);
    const Value row = positions(b, b.shape(rest), 1);
    const Value swapped = b.where(b.equal(row, 0.0), best, b.where(b.equal(row, best), 0.0, row));
    rest = b.emit(Gather{1}, {rest, b.broadcast(swapped, b.shape(rest))});
    const Value top = b.slice(rest, 1, 0, 1);
    const Value pivot = b.slice(top, 2, 0, 1);
    product = b.mul(product, b.where(b.equal(best, 0.0), pivot, b.neg(pivot)));
    if (n == 1) break;
    const Value factors = b.div(b.slice(rest, 2, 0, 1), b.where(b.equal(pivot, 0.0), 1.0, pivot));
    rest = b.slice(b.slice(b.sub(rest, b.mul(factors, top)), 1, 1, n - 1), 2, 1, n - 1);
  }
  return b.cast(b.reshape(product, batch), b.dtype(op[0]));
}

/// A tensor with a letter for each axis. The axes of an ellipsis get small numbers for letters,
/// counted from its end.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
};

std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (int64_t i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

/// Replaces the term's ellipsis, if it has one, by `count` labels.
std::string labels_of(std::string term, int64_t count) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!std::ranges::all_of(term, is_letter)) fail("the term \"{}\" has more than letters", term);
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(count));
}

/// Takes the diagonal of each letter that comes twice.
Labelled without_repeats(Builder& b, Labelled x) {
  for (int64_t again = std::ssize(x.labels) - 1; again > 0; --again) {
    const int64_t first = x.axis(x.labels[again]);
    if (first == again) continue;
    const Shape& shape = b.shape(x.value);
    if (shape[first] != shape[again]) fail("{} has no diagonal", to_string(b.type(x.value)));
    const Value at = b.broadcast(positions(b, shape, first), reduced_shape(shape, {again}));
    x.value = b.squeeze(b.emit(Gather{again}, {x.value, at}), {again});
    x.labels.erase(again, 1);
  }
  return x;
}

/// Sums over the letters that are not in `wanted`, and puts the others in its order.
Labelled arranged(Builder& b, const Labelled& x, const std::string& wanted) {
  Labelled result;
  Axes order;
  for (const char label : wanted) {
    if (!x.has(label) || result.has(label)) continue;
    result.labels += label;
    order.push_back(x.axis(label));
  }
  Axes summed;
  for (const char label : x.labels) {
    if (!result.has(label)) summed.push_back(x.axis(label));
  }
  const Value total = summed.empty() ? x.value : b.sum(x.value, summed);
  result.value = b.reshape(b.transpose(total, order + summed), permuted(b.shape(x.value), order));
  return result;
}

/// One matrix product. `later` holds the letters that are needed after it.
Labelled contract(Builder& b, const Labelled& x, const Labelled& y, const std::string& later) {
  std::string batch;
  std::string inner;
  std::string rows;
  std::string columns;
  std::map<char, int64_t> sizes;
  for (const char label : x.labels + y.labels) {
    if (sizes.contains(label)) continue;
    const auto size = [&](const Labelled& z) {
      return z.has(label) ? b.shape(z.value)[z.axis(label)] : 1;
    };
    sizes[label] = broadcast_shapes({size(x)}, {size(y)})[0];
    const bool kept = later.find(label) != std::string::npos;
    if (x.has(label) && y.has(label)) {
      (kept ? batch : inner) += label;
    } else if (kept) {
      (x.has(label) ? rows : columns) += label;
    }
  }
  const auto shape_of = [&](const std::string& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes[label]);
    return shape;
  };
  const auto matrices = [&](const Labelled& z, const std::string& down, const std::string& across) {
    const std::string order = batch + down + across;
    return b.reshape(
        b.broadcast(arranged(b, z, order).value, shape_of(order)),
        shape_of(batch) + Shape{element_count(shape_of(down)), element_count(shape_of(across))});
  };
  const Value left = matrices(x, rows, inner);
  const Value right = matrices(y, inner, columns);
  const std::string labels = batch + rows + columns;
  return {b.reshape(inner.empty() ? b.mul(left, right) : b.matmul(left, right), shape_of(labels)),
          labels};
}

/// Without an arrow: the ellipsis, then the letters that come once, in ASCII order.
std::string implicit_output(std::string equation) {
  std::ranges::sort(equation);
  std::string output = "...";
  for (const char c : equation) {
    if (c >= 'A' && std::ranges::count(equation, c) == 1) output += c;
  }
  return output;
}

Items einsum(Builder& b, const Site& op) {
  std::string equation = op.text("equation");
  bounded(std::ssize(equation), 0, 4096, "the equation's length");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Labelled> operands;
  int64_t ellipsis = 0;
  for (size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    const Value x = op[operands.size()];
    const int64_t unnamed = b.rank(x) - std::ssize(labels_of(term, 0));
    const std::string labels = labels_of(term, unnamed);
    if (std::ssize(labels) != b.rank(x)) fail("\"{}\" does not fit {}", term, to_string(b.type(x)));
    ellipsis = std::max(ellipsis, unnamed);
    operands.push_back(without_repeats(b, {x, labels}));
  }
  if (operands.size() != op.items().size()) {
    fail("\"{}\" has {} terms, but there are {} inputs", equation, operands.size(),
         op.items().size());
  }
  const std::string output =
      labels_of(arrow == std::string::npos ? implicit_output(equation) : equation.substr(arrow + 2),
                ellipsis);
  Labelled result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string later = output;
    for (size_t j = i + 1; j < operands.size(); ++j) later += operands[j].labels;
    result = contract(b, result, operands[i], later);
  }
  result = arranged(b, result, output);
  if (result.labels != output)
    fail("the output of \"{}\" has a letter twice, or a new one", equation);
  return result.value;
}

}  // namespace

Operators matrix_operators() {
  return {{"Det", determinant, 11}, {"Einsum", einsum, 12}, {"Gemm", gemm}, {"MatMul", matmul}};
}

}  // namespace netlap::onnx
