#include "ops/cuda/kernels/portable/depthwise/depthwise_problem.h"

#include <algorithm>

#include "ops/launch/call.h"

namespace netlap::cuda {
namespace {

/// A group with more weights than this in each tap fills the tiles of the tensor cores.
constexpr int64_t kMostGroupWeights = 64;
/// The kernels count positions and weights in 32 bits, with a margin for tiles that overhang.
constexpr int64_t kMostPositions = int64_t{1} << 30;
constexpr int64_t kMostWeights = int64_t{1} << 24;
/// These keep the sizes of the tiles that are considered far from overflow.
constexpr int64_t kMostSpan = int64_t{1} << 14;
constexpr int64_t kMostStride = 64;

bool is_channels_last(const View& view) { return view.is_dense(channels_last(view.rank())); }

bool has_plain_operands(const ConvProblem& p, const Call& call) {
  const Epilogue& epilogue = p.epilogue;
  if (epilogue.bias && !call.inputs[Epilogue::bias_input()].is_dense({0})) return false;
  if (epilogue.residual) {
    const View& residual = call.inputs[epilogue.residual_input()];
    if (!is_channels_last(residual) || residual.alignment() < 16) return false;
  }
  return is_channels_last(p.x) && is_channels_last(p.w) && is_channels_last(p.y);
}

DepthwiseProblem::Axis axis_of(const ConvProblem& p, int64_t i) {
  DepthwiseProblem::Axis axis{.inputs = p.x.shape[i + 2],
                              .outputs = p.y.shape[i + 2],
                              .taps = p.w.shape[i + 2],
                              .down = p.window.strides[i],
                              .dilation = p.w.shape[i + 2] > 1 ? p.window.dilations[i] : 1,
                              .pad = p.window.pad_before[i]};
  if (p.result == ConvProblem::Result::X) {
    std::swap(axis.inputs, axis.outputs);
    std::swap(axis.down, axis.up);
    axis.pad = (axis.taps - 1) * axis.dilation - axis.pad;
  }
  return axis;
}

}  // namespace

std::optional<DepthwiseProblem> DepthwiseProblem::of(const Call& call) {
  const std::optional<ConvProblem> p = ConvProblem::of(call);
  if (!p || p->groups == 1 || p->window.rank() > 3 || p->is_quantized() ||
      widened(p->x.dtype) != DType::F32 || p->w.count() > kMostWeights ||
      !has_plain_operands(*p, call)) {
    return std::nullopt;
  }
  DepthwiseProblem problem{.result = p->result,
                           .dtype = p->x.dtype,
                           .groups = p->groups,
                           .group_inputs = p->w.shape[1],
                           .group_outputs = p->w.shape[0] / p->groups,
                           .input_alignment = p->x.alignment(),
                           .output_alignment = p->y.alignment()};
  if (p->result == ConvProblem::Result::X) {
    std::swap(problem.group_inputs, problem.group_outputs);
    std::swap(problem.input_alignment, problem.output_alignment);
  }
  problem.axes[0] = {.inputs = p->x.shape[0], .outputs = p->x.shape[0]};
  // An axis of one position is left out, so that a signal given as a tall image has a long width.
  size_t place = problem.axes.size();
  for (int64_t i = p->window.rank() - 1; i >= 0; --i) {
    const Axis axis = axis_of(*p, i);
    if (std::max(axis.taps * axis.dilation, std::abs(axis.pad)) > kMostSpan ||
        axis.down * axis.up > kMostStride) {
      return std::nullopt;
    }
    if (axis.inputs * axis.outputs * axis.taps > 1 || axis.pad != 0) problem.axes[--place] = axis;
  }
  if (problem.group_inputs * problem.group_outputs > kMostGroupWeights ||
      std::max(problem.input_positions(), problem.output_positions()) > kMostPositions) {
    return std::nullopt;
  }
  return problem;
}

int64_t DepthwiseProblem::input_positions() const {
  return axes[0].inputs * axes[1].inputs * axes[2].inputs * axes[3].inputs;
}

int64_t DepthwiseProblem::output_positions() const {
  return axes[0].outputs * axes[1].outputs * axes[2].outputs * axes[3].outputs;
}

}  // namespace netlap::cuda
