#include "graph/passes/tensor_part.h"

#include <algorithm>
#include <numeric>

namespace netlap {
namespace {

/// `size` elements that lie `stride` apart.
struct Run {
  int64_t size = 0;
  int64_t stride = 0;
};

/// The fewest runs that give a view's elements, the innermost last.
std::vector<Run> runs_of(const View& view) {
  std::vector<Run> runs;
  for (int64_t axis = 0; axis < view.rank(); ++axis) {
    const Run run{view.shape[axis], view.strides[axis]};
    if (run.size == 1) continue;
    if (!runs.empty() && runs.back().stride == run.size * run.stride) {
      runs.back() = {runs.back().size * run.size, run.stride};
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace

TensorPart TensorPart::whole(const Shape& shape) {
  return {Shape(shape.size()), Shape(shape.size(), 1), shape};
}

TensorPart TensorPart::united(const TensorPart& other) const {
  TensorPart both = *this;
  for (size_t i = 0; i < shape.size(); ++i) {
    const auto last = [i](const TensorPart& p) {
      return p.starts[i] + (p.shape[i] - 1) * p.steps[i];
    };
    const auto gap = [i](const TensorPart& p) { return p.shape[i] > 1 ? p.steps[i] : 0; };
    const int64_t step = std::gcd(std::gcd(gap(*this), gap(other)), starts[i] - other.starts[i]);
    both.starts[i] = std::min(starts[i], other.starts[i]);
    both.steps[i] = std::max<int64_t>(step, 1);
    both.shape[i] = (std::max(last(*this), last(other)) - both.starts[i]) / both.steps[i] + 1;
  }
  return both;
}

TensorPart TensorPart::whole_along(const Axes& axes, const Shape& tensor) const {
  TensorPart wider = *this;
  for (const int64_t axis : axes) {
    wider.starts[axis] = 0;
    wider.steps[axis] = 1;
    wider.shape[axis] = tensor[axis];
  }
  return wider;
}

TensorPart TensorPart::before(const Slice& slice) const {
  const Slice both = Slice{starts, steps, shape}.after(slice);
  return {both.starts, both.steps, shape};
}

TensorPart TensorPart::transposed(const Axes& order) const {
  return {permuted(starts, order), permuted(steps, order), permuted(shape, order)};
}

std::optional<TensorPart> TensorPart::reshaped(const Shape& from, const Shape& to) const {
  const View view = View::row_major({DType::U8, from}).sliced(starts, steps, shape);
  std::vector<Run> runs = runs_of(view);
  TensorPart part = whole(Shape(to.size(), 1));
  int64_t unit = 1;  // between neighbours along the axis
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; unit *= to[axis--]) {
    part.starts[axis] = view.offset / unit % to[axis];
    if (runs.empty() || runs.back().stride >= unit * to[axis]) continue;
    Run& run = runs.back();
    if (run.stride % unit != 0) return std::nullopt;
    const int64_t step = part.steps[axis] = run.stride / unit;
    const int64_t size = part.shape[axis] =
        std::min(run.size, ceil_div(to[axis] - part.starts[axis], step));
    // What does not fit must go on from the same start, along the next axis.
    if (size < run.size && (size * step != to[axis] || run.size % size != 0)) return std::nullopt;
    run = {run.size / size, run.stride * size};
    if (run.size == 1) runs.pop_back();
  }
  return runs.empty() ? std::optional(part) : std::nullopt;
}

Slice TensorPart::out_of(const TensorPart& outer) const {
  Slice slice{starts, steps, shape};
  for (size_t i = 0; i < shape.size(); ++i) {
    slice.starts[i] = (starts[i] - outer.starts[i]) / outer.steps[i];
    slice.steps[i] = shape[i] > 1 ? steps[i] / outer.steps[i] : 1;
  }
  return slice;
}

}  // namespace netlap
