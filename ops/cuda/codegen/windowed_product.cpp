#include "ops/cuda/codegen/windowed_product.h"

#include <algorithm>
#include <utility>

#include "ops/launch/call.h"

namespace netlap::cuda {
namespace {

std::optional<Matrices> pixels_of(const View& images) {
  const auto pixels = Matrices::of(images.transposed(channels_last(images.rank())), true);
  return pixels && pixels->row_major && pixels->batch == 1 ? pixels : std::nullopt;
}

}  // namespace

std::optional<WindowedProduct> WindowedProduct::of(const Call& call) {
  std::optional<ConvProblem> conv = ConvProblem::of(call);
  if (!conv) {
    const std::optional<GemmProblem> gemm = GemmProblem::of(call);
    if (!gemm || gemm->c.batch != 1 || !gemm->a.row_major || !gemm->c.row_major) return {};
    return WindowedProduct{*gemm};
  }
  const std::optional<Matrices> pixels = pixels_of(call.inputs[0]);
  if (!pixels || !pixels_of(call.outputs[0])) return {};
  const int64_t groups = std::exchange(conv->groups, 1);
  for (View* view : {&conv->x, &conv->y}) {
    *view = View::dense(view->type(), channels_last(view->rank()));
  }
  WindowedProduct p{.window = window_axes(*conv),
                    .groups = groups,
                    .taps = element_count(spatial(conv->w.shape)),
                    .tap_stride = conv->w.shape[1],
                    .reverses_taps = conv->result == ConvProblem::Result::X};
  if (p.window.empty()) return {};
  p.gemm = implicit_gemm_of(*conv);
  p.gemm.a = *pixels;
  const auto is_identity = [](const WindowAxis& a) {
    return a.taps == 1 && a.stride == 1 && a.pad == 0 && a.inputs == a.outputs;
  };
  if (std::ranges::all_of(p.window, is_identity)) p.window.clear();
  return p;
}

}  // namespace netlap::cuda
