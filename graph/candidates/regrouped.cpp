// Convolutions with part of each spatial axis moved to the channels or the batch.
#include <algorithm>

#include "graph/candidates/relayout.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

bool all_ones(const Shape& values) { return values == Shape(values.size(), 1); }

/// Pads or crops each spatial axis to `outer * factor`, after `before` zeros, and splits it in two:
/// [N, outer 1, factor 1, outer 2, factor 2, ..., C].
void split_axes(Relayout& tensor, const Shape& outer, const Shape& factors, const Shape& before) {
  const Shape old = tensor.shape();
  Shape low(old.size());
  Shape high(old.size());
  Shape split = {old.front()};
  for (size_t i = 0; i < outer.size(); ++i) {
    low[i + 1] = before[i];
    high[i + 1] = outer[i] * factors[i] - old[i + 1] - before[i];
    split.insert(split.end(), {outer[i], factors[i]});
  }
  split.push_back(old.back());
  tensor.pad(low, high).reshape(split);
}

/// After `split_axes`, merges the factors into the channels, or else into the batch.
void merge_factors(Relayout& tensor, bool into_channels) {
  const Shape split = tensor.shape();
  Axes order = {0};
  Shape merged = {split.front()};
  int64_t factor = 1;
  for (const int64_t first : {into_channels ? 1 : 2, into_channels ? 2 : 1}) {
    for (int64_t axis = first; axis + 1 < std::ssize(split); axis += 2) {
      order.push_back(axis);
      if (first == 1) merged.push_back(split[axis]);
      if (first == 2) factor *= split[axis];
    }
  }
  order.push_back(std::ssize(split) - 1);
  merged.push_back(split.back());
  (into_channels ? merged.back() : merged.front()) *= factor;
  tensor.transpose(order).reshape(merged);
}

/// [N, T, groups * C] as [N, T / factor, groups * factor * C].
void fold_time(Relayout& tensor, int64_t length, int64_t factor, int64_t before, int64_t groups) {
  const Shape old = tensor.shape();
  split_axes(tensor, {length}, {factor}, {before});
  tensor.reshape({old[0], length, factor, groups, old[2] / groups})
      .transpose({0, 1, 3, 2, 4})
      .reshape({old[0], length, factor * old[2]});
}

Candidate refolded(const ConvProblem& p, int64_t factor) {
  const int64_t taps = ceil_div(p.w.shape[2] + factor - 1, factor);
  const int64_t length = ceil_div(p.y.shape[2], factor);
  const int64_t groups = p.groups;
  const int64_t outputs = p.w.shape[0] / groups;
  EquivalentConv conv(p);
  conv.window = Window::plain(1);
  fold_time(conv.x, length + taps - 1, factor, p.window.pad_before[0], groups);
  fold_time(conv.y, length, factor, 0, groups);
  // Each of the `factor` outputs that now share a position sees the filter one step later.
  conv.make_weight = [=](Builder& b, Value w) {
    const Shape shape = b.shape(w);
    Values shifts;
    for (int64_t shift = 0; shift < factor; ++shift) {
      const Value padded =
          b.pad(to_channels_last(b, w), {0, shift, 0}, {0, taps * factor - shape[2] - shift, 0});
      shifts.push_back(b.reshape(padded, {groups, outputs, taps, factor * shape[1]}));
    }
    return from_channels_last(
        b, b.reshape(b.concat(shifts, 1), {shape[0] * factor, taps, factor * shape[1]}));
  };
  conv.make_bias = [=](Builder& b, Value bias) {
    const Value repeated =
        b.broadcast(b.reshape(bias, {groups, 1, outputs}), {groups, factor, outputs});
    return b.reshape(repeated, {groups * factor * outputs});
  };
  return conv.candidate(fmt::format("refolded-{}", factor));
}

}  // namespace

// A strided convolution of few channels becomes a unit-stride one of enough for the tensor cores.
void offer_space_to_depth(const ConvProblem& p, std::vector<Candidate>& candidates) {
  const Shape& strides = p.window.strides;
  const int64_t aligned = aligned_channels(p.x.dtype);
  if (p.groups > 1 || all_ones(strides) || !all_ones(p.window.dilations) ||
      p.x.shape[1] >= aligned || element_count(strides) > element_count(spatial(p.w.shape))) {
    return;
  }
  Shape taps;
  Shape lengths;
  for (int64_t i = 0; i < p.window.rank(); ++i) {
    taps.push_back(ceil_div(p.w.shape[i + 2], strides[i]));
    lengths.push_back(p.y.shape[i + 2] + taps.back() - 1);
  }
  EquivalentConv conv(p);
  conv.window = Window::plain(p.window.rank());
  split_axes(conv.x, lengths, strides, p.window.pad_before);
  split_axes(conv.w, taps, strides, Shape(taps.size()));
  for (Relayout* tensor : {&conv.x, &conv.w}) {
    merge_factors(*tensor, true);
    tensor->pad_axis_to(p.x.rank() - 1, round_up(tensor->shape().back(), aligned));
  }
  candidates.push_back(conv.candidate("space-to-depth"));
}

// A dilated convolution is a dense one on each of the interleaved grids that it reads.
void offer_space_to_batch(const ConvProblem& p, std::vector<Candidate>& candidates) {
  const Shape& rates = p.window.dilations;
  // A data gradient gets here as the forward convolution that it equals.
  if (!all_ones(p.window.strides) || all_ones(rates) || p.result == ConvProblem::Result::X) return;
  EquivalentConv conv(p);
  conv.window = Window::plain(p.window.rank());
  Shape inputs;
  Shape outputs;
  Shape before;
  for (int64_t i = 0; i < p.window.rank(); ++i) {
    const int64_t implicit = p.window.pad_before[i] / rates[i];
    before.push_back(p.window.pad_before[i] % rates[i]);
    inputs.push_back(ceil_div(p.x.shape[i + 2] + before[i], rates[i]));
    outputs.push_back(ceil_div(p.y.shape[i + 2], rates[i]));
    conv.window.pad_before[i] = implicit;
    conv.window.pad_after[i] = outputs[i] + p.w.shape[i + 2] - 1 - inputs[i] - implicit;
    if (conv.window.pad_after[i] < 0) return;
  }
  split_axes(conv.x, inputs, rates, before);
  split_axes(conv.y, outputs, rates, Shape(outputs.size()));
  merge_factors(conv.x, false);
  merge_factors(conv.y, false);
  candidates.push_back(conv.candidate("space-to-batch"));
}

// cuDNN's fastest engines stop at 31 taps. Treating several time steps as one shortens the filter.
void offer_refolded(const ConvProblem& p, std::vector<Candidate>& candidates) {
  constexpr int64_t kMostTaps = 31;
  if (p.window.rank() != 1 || p.result != ConvProblem::Result::Y || !all_ones(p.window.strides) ||
      !all_ones(p.window.dilations) || p.w.shape[2] <= kMostTaps) {
    return;
  }
  const int64_t least = ceil_div(p.w.shape[2] - 1, kMostTaps - 1);
  if (least > 16) return;
  candidates.push_back(refolded(p, least));
  if (least % 4 != 0) candidates.push_back(refolded(p, round_up(least, 4)));
}

}  // namespace netlap
