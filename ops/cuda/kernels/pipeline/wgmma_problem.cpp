#include "ops/cuda/kernels/pipeline/wgmma_problem.h"

#include <algorithm>

#include "ops/primitives/conv.h"

namespace netlap::cuda {
namespace {

std::optional<GemmProblem> gemm_of(const Call& call) {
  const std::optional<ConvProblem> conv = ConvProblem::of(call);
  if (!conv) return GemmProblem::of(call);
  if (conv->result == ConvProblem::Result::W || conv->groups > 1 ||
      conv->window != Window::plain(conv->window.rank()) ||
      element_count(spatial(conv->w.shape)) > 1) {
    return std::nullopt;
  }
  const auto by_channel = [](const View& view) {
    return view.transposed(channels_last(view.rank()));
  };
  const std::optional<View> weight = conv->w.reshaped({conv->w.shape[0], conv->w.shape[1]});
  return GemmProblem::of(
      {MatMul{conv->epilogue},
       {by_channel(call.inputs[0]),
        conv->result == ConvProblem::Result::Y ? weight->transposed({1, 0}) : *weight},
       {by_channel(call.outputs[0])}});
}

}  // namespace

std::optional<GemmProblem> wgmma_problem(const Call& call) {
  const std::optional<GemmProblem> gemm = gemm_of(call);
  const auto is_aligned = [](const View& view) { return view.alignment() >= 16; };
  if (!gemm || !gemm->is_unscaled_float() || !is_16_bit_float(gemm->types.result) ||
      gemm->c.batch != 1 || !gemm->a.row_major || !gemm->c.row_major || gemm->a.columns % 8 != 0 ||
      gemm->a.leading % 8 != 0 || gemm->b.leading % 8 != 0 || gemm->c.leading % 8 != 0 ||
      std::max({gemm->c.rows, gemm->c.columns, gemm->a.columns}) > 1 << 30 ||
      !std::ranges::all_of(call.inputs, is_aligned) || !is_aligned(call.outputs[0])) {
    return std::nullopt;
  }
  return gemm;
}

}  // namespace netlap::cuda
