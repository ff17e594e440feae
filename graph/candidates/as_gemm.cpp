// A convolution whose windows do not overlap is a matrix product of patches and filters.
#include "graph/candidates/candidate.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// Converts between x and the matrix that has a row for each window.
class Patches {
 public:
  explicit Patches(const ConvProblem& p) : x_(permuted(p.x.shape, channels_last(p.x.rank()))) {
    const int64_t rank = p.x.rank();
    used_ = {Shape(rank), Shape(rank, 1), x_};
    split_ = {x_.front()};
    order_ = {0};
    for (int64_t i = 0; i < p.window.rank(); ++i) {
      const int64_t taps = p.w.shape[i + 2];
      used_.steps[i + 1] = taps == 1 ? p.window.strides[i] : 1;
      used_.shape[i + 1] = p.y.shape[i + 2] * taps;
      split_.insert(split_.end(), {p.y.shape[i + 2], taps});
      order_.push_back(2 * i + 1);
    }
    for (int64_t i = 0; i < p.window.rank(); ++i) order_.push_back(2 * i + 2);
    order_.push_back(std::ssize(split_));
    split_.push_back(x_.back());
    matrix_ = {p.y.count() / p.y.shape[1], p.w.count() / p.w.shape[0]};
  }

  Value of(Builder& b, Value x) const {
    const Value used = b.emit(used_, {to_channels_last(b, x)});
    return b.reshape(b.transpose(b.reshape(used, split_), order_), matrix_);
  }

  Value scatter(Builder& b, Value matrix) const {
    const Value split = b.transpose(b.reshape(matrix, permuted(split_, order_)), inverse(order_));
    const Pad pad{used_.starts, used_.steps, x_};
    return from_channels_last(b, b.emit(pad, {b.reshape(split, used_.shape)}));
  }

 private:
  Shape x_;
  Slice used_;
  Shape split_;
  Axes order_;
  Shape matrix_;
};

Value as_matrix(Builder& b, Value x, int64_t rows) {
  return b.reshape(to_channels_last(b, x), {rows, b.type(x).count() / rows});
}

Value as_tensor(Builder& b, Value matrix, const Shape& shape) {
  return from_channels_last(b,
                            b.reshape(matrix, permuted(shape, channels_last(std::ssize(shape)))));
}

Value build(const ConvProblem& p, Builder& b, Values in) {
  const Patches patches(p);
  const int64_t filters = p.w.shape[0];
  const int64_t windows = p.y.count() / filters;
  if (p.result == ConvProblem::Result::X) {
    return patches.scatter(b, b.matmul(as_matrix(b, in[0], windows), as_matrix(b, in[1], filters)));
  }
  in[0] = patches.of(b, in[0]);
  if (p.result == ConvProblem::Result::W) {
    return as_tensor(b, b.matmul(b.swap_axes(as_matrix(b, in[1], windows), 0, 1), in[0]),
                     p.w.shape);
  }
  in[1] = b.swap_axes(as_matrix(b, in[1], filters), 0, 1);
  if (p.epilogue.residual) in.back() = as_matrix(b, in.back(), windows);
  return as_tensor(b, b.emit(MatMul{p.epilogue}, in), p.y.shape);
}

}  // namespace

void offer_gemm(const ConvProblem& p, std::vector<Candidate>& candidates) {
  if (p.groups > 1 || p.window.is_padded()) return;
  for (int64_t i = 0; i < p.window.rank(); ++i) {
    const int64_t taps = p.w.shape[i + 2];
    if (taps > 1 && (taps != p.window.strides[i] || p.window.dilations[i] > 1)) return;
  }
  candidates.push_back({"gemm", [p](Builder& b, const Values& in) { return build(p, b, in); }});
}

}  // namespace netlap
