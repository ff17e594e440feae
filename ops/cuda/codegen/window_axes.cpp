#include "ops/cuda/codegen/window_axes.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap::cuda {

std::vector<WindowAxis> window_axes(const ConvProblem& conv) {
  const Window& window = conv.window;
  const bool is_gradient = conv.result == ConvProblem::Result::X;
  const auto fits = [](const View& view) {
    return view.is_dense(channels_last(view.rank())) && view.count() <= INT32_MAX;
  };
  if (conv.result == ConvProblem::Result::W || conv.groups > 1 || window.rank() > 3 ||
      (is_gradient && window.strides != Shape(window.rank(), 1)) || !fits(conv.x) ||
      !fits(conv.w) || !fits(conv.y)) {
    return {};
  }
  std::vector<WindowAxis> axes;
  for (int64_t i = 0; i < window.rank(); ++i) {
    WindowAxis axis{conv.x.shape[2 + i], conv.y.shape[2 + i], conv.w.shape[2 + i],
                    window.strides[i],   window.dilations[i], window.pad_before[i]};
    if (is_gradient) {
      std::swap(axis.inputs, axis.outputs);
      axis.pad = axis.reach() - axis.pad;
    }
    if (std::max({axis.stride, axis.dilation, std::abs(axis.pad)}) > INT16_MAX) return {};
    axes.push_back(axis);
  }
  return axes;
}

GemmProblem implicit_gemm_of(const ConvProblem& conv) {
  const bool is_gradient = conv.result == ConvProblem::Result::X;
  const View& result = is_gradient ? conv.x : conv.y;
  const int64_t depth = conv.w.shape[is_gradient ? 0 : 1];
  const int64_t columns = result.shape[1];
  const int64_t rows = result.count() / columns;
  return {conv,
          {.rows = rows, .columns = depth, .leading = depth},
          {.rows = depth,
           .columns = columns,
           .row_major = is_gradient,
           .leading = conv.w.count() / conv.w.shape[0]},
          {.rows = rows, .columns = columns, .leading = columns}};
}

std::string window_text(std::span<const WindowAxis> axes) {
  const auto text = [](const WindowAxis& a) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}}}", a.inputs, a.outputs, a.taps, a.stride,
                       a.dilation, a.pad);
  };
  return fmt::format("netlap::SlidingWindow{{{}, {{{}}}}}", axes.size(),
                     join(std::vector(axes.rbegin(), axes.rend()), ", ", text));
}

}  // namespace netlap::cuda
