// Convolutions of very long or very large tensors, on which the libraries fall off a cliff.
#include <algorithm>

#include "graph/candidates/candidate.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

using Result = ConvProblem::Result;

/// The convolution for `size` outputs from `start`, along the batch (axis 0) or axis 2.
Value build_part(const ConvProblem& p, Builder& b, Values in, int64_t axis, int64_t start,
                 int64_t size) {
  Window window = p.window;
  int64_t first = start;
  int64_t end = start + size;
  if (axis == 2) {
    first = start * window.strides[0] - window.pad_before[0];
    end = first + (size - 1) * window.strides[0] + (p.w.shape[2] - 1) * window.dilations[0] + 1;
    window.pad_before[0] = std::max<int64_t>(-first, 0);
    window.pad_after[0] = std::max<int64_t>(end - p.x.shape[2], 0);
    first += window.pad_before[0];
    end -= window.pad_after[0];
  }
  const auto part_of_y = [&](Value y) { return b.slice(y, axis, start, size); };
  if (p.result == Result::X) {
    Shape shape = p.x.shape;
    shape[axis] = end - first;
    const Value part = b.emit(ConvGradInput{window, p.groups, shape}, {part_of_y(in[0]), in[1]});
    if (axis == 0) return part;
    Shape before(shape.size());
    Shape after(shape.size());
    before[axis] = first;
    after[axis] = p.x.shape[axis] - end;
    return b.pad(part, before, after);
  }
  in[0] = b.slice(in[0], axis, first, end - first);
  if (p.result == Result::W) {
    return b.emit(ConvGradWeight{window, p.groups, p.w.shape}, {in[0], part_of_y(in[1])});
  }
  if (p.epilogue.residual) in.back() = part_of_y(in.back());
  return b.emit(Conv{window, p.groups, p.epilogue}, in);
}

Value build_chunks(const ConvProblem& p, Builder& b, const Values& in, int64_t axis,
                   int64_t chunk) {
  Values parts;
  for (int64_t start = 0; start < p.y.shape[axis]; start += chunk) {
    parts.push_back(build_part(p, b, in, axis, start, std::min(chunk, p.y.shape[axis] - start)));
  }
  if (p.result == Result::Y || (p.result == Result::X && axis == 0)) return b.concat(parts, axis);
  Value total = b.widen(parts[0]);
  for (const Value part : std::span(parts).subspan(1)) total = b.add(total, b.widen(part));
  return b.cast(total, p.x.dtype);
}

Value build_direct_sums(const ConvProblem& p, Builder& b, const Values& in) {
  Shape before = {0, 0};
  Shape after = {0, 0};
  std::ranges::copy(p.window.pad_before, std::back_inserter(before));
  std::ranges::copy(p.window.pad_after, std::back_inserter(after));
  const Value x = b.pad(in[0], before, after);
  const Value dy = b.unsqueeze(b.widen(in[1]), 2);
  Axes summed = all_axes(b.rank(dy));
  summed.erase(summed.begin() + 1, summed.begin() + 3);
  const Shape taps = spatial(p.w.shape);
  Values sums;
  Shape tap(taps.size());
  do {
    Slice seen{Shape(p.x.rank()), Shape(p.x.rank(), 1), p.y.shape};
    seen.shape[1] = p.x.shape[1];
    for (size_t i = 0; i < taps.size(); ++i) {
      seen.starts[i + 2] = tap[i] * p.window.dilations[i];
      seen.steps[i + 2] = p.window.strides[i];
    }
    const Value sum = b.sum(b.mul(dy, b.unsqueeze(b.widen(b.emit(seen, {x})), 1)), summed);
    sums.push_back(b.reshape(b.cast(sum, p.x.dtype), {p.w.shape[0], 1, p.w.shape[1]}));
  } while (advance(tap, taps));
  return from_channels_last(
      b, b.reshape(b.concat(sums, 1), permuted(p.w.shape, channels_last(p.w.rank()))));
}

}  // namespace

Candidate chunked(const ConvProblem& p, int64_t parts) {
  const int64_t axis = p.y.shape[0] >= parts ? 0 : 2;
  // A multiple of 64 positions keeps every chunk aligned.
  const int64_t chunk = round_up(ceil_div(p.y.shape[axis], parts), axis == 2 ? 64 : 1);
  return {fmt::format("chunks-{}", ceil_div(p.y.shape[axis], chunk)),
          [=](Builder& b, const Values& in) { return build_chunks(p, b, in, axis, chunk); }};
}

void offer_chunks(const ConvProblem& p, std::vector<Candidate>& candidates) {
  constexpr int64_t kMostElements = int64_t{1} << 30;
  constexpr int64_t kMostLength = int64_t{1} << 24;
  const int64_t largest = std::max(p.x.count(), p.y.count());
  if (largest < 2 * kMostElements && p.x.shape[2] <= kMostLength) return;
  const int64_t parts =
      std::max(ceil_div(largest, kMostElements), ceil_div(p.x.shape[2], kMostLength));
  if (parts <= 64) candidates.push_back(chunked(p, parts));
}

bool is_few_long_sums(const ConvProblem& p) {
  return p.result == Result::W && p.groups == 1 && element_count(spatial(p.w.shape)) <= 12 &&
         p.w.count() <= 128;
}

void offer_direct_sums(const ConvProblem& p, std::vector<Candidate>& candidates) {
  if (!is_few_long_sums(p)) return;
  candidates.push_back(
      {"direct-sums", [p](Builder& b, const Values& in) { return build_direct_sums(p, b, in); }});
}

}  // namespace netlap
