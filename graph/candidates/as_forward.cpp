// At unit stride a data gradient is a convolution with the filter mirrored, and the libraries'
// forward kernels cover more channel counts well.
#include <algorithm>

#include "graph/candidates/candidate.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

Value mirrored(Builder& b, Value w, int64_t groups) {
  const Shape shape = b.shape(w);
  Slice flip{Shape(shape.size()), Shape(shape.size(), 1), shape};
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    flip.starts[axis] = shape[axis] - 1;
    flip.steps[axis] = shape[axis] > 1 ? -1 : 1;
  }
  Shape split = shape;
  split[0] /= groups;
  split.insert(split.begin(), groups);
  Shape swapped = shape;
  swapped[0] = groups * shape[1];
  swapped[1] = shape[0] / groups;
  return b.reshape(b.swap_axes(b.reshape(b.emit(flip, {w}), split), 1, 2), swapped);
}

}  // namespace

void offer_as_forward(const ConvProblem& p, std::vector<Candidate>& candidates) {
  if (p.result != ConvProblem::Result::X || p.window.strides != Shape(p.window.rank(), 1) ||
      element_count(spatial(p.w.shape)) == 1) {
    return;
  }
  Conv forward{p.window, p.groups};
  for (int64_t i = 0; i < p.window.rank(); ++i) {
    const int64_t reach = (p.w.shape[i + 2] - 1) * p.window.dilations[i];
    forward.window.pad_before[i] = reach - p.window.pad_before[i];
    forward.window.pad_after[i] = reach - p.window.pad_after[i];
    if (std::min(forward.window.pad_before[i], forward.window.pad_after[i]) < 0) return;
  }
  TensorType weight = p.w.type();
  weight.shape[0] = p.x.shape[1];
  weight.shape[1] = p.w.shape[0] / p.groups;
  std::vector<Candidate> ways = candidates_for(forward, std::vector{p.y.type(), weight});
  for (Candidate& way : ways) way.name = "forward-" + way.name;
  ways.insert(ways.begin(),
              {"forward", [=](Builder& b, const Values& in) { return b.emit(forward, in); }});
  for (const Candidate& way : ways) {
    candidates.push_back(
        {way.name, [build = way.build, groups = p.groups](Builder& b, const Values& in) {
           return build(b, {in[0], mirrored(b, in[1], groups)});
         }});
  }
}

}  // namespace netlap
