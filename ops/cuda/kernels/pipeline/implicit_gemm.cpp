#include "ops/cuda/kernels/pipeline/implicit_gemm.h"

#include <algorithm>
#include <array>

#include "ops/cuda/kernels/pipeline/wgmma_problem.h"

namespace netlap::cuda {
namespace {

/// Each tap fills whole K tiles of 64 channels, so with fewer most of the work would be on zeros.
constexpr int64_t kFewestChannels = 32;
constexpr int64_t kLargestStride = 8;
/// The corners are signed and the taps' offsets unsigned numbers of so many bits, by spatial rank.
constexpr std::array<int, 3> kOffsetBits = {16, 8, 5};

/// Nothing beyond TMA's limits.
std::optional<TensorMap::Im2col> bounds_of(std::span<const WindowAxis> window) {
  const int64_t limit = int64_t{1} << kOffsetBits[window.size() - 1];
  TensorMap::Im2col bounds;
  for (const WindowAxis& axis : window) {
    const int64_t upper = (axis.outputs - 1) * axis.stride - axis.pad - (axis.inputs - 1);
    if (axis.stride > kLargestStride || axis.reach() >= limit ||
        2 * std::max(std::abs(axis.pad), std::abs(upper)) >= limit) {
      return std::nullopt;
    }
    bounds.lower_corner.push_back(-axis.pad);
    bounds.upper_corner.push_back(upper);
    bounds.strides.push_back(axis.stride);
  }
  return bounds;
}

std::optional<ImplicitGemm> of_convolution(const ConvProblem& conv, const Call& call,
                                           int64_t box_rows) {
  const std::vector<WindowAxis> window = window_axes(conv);
  const auto is_aligned = [](const View& view) { return view.alignment() >= 16; };
  const View& source = call.inputs[0];
  const Shape& w = conv.w.shape;
  if (window.empty() || !conv.is_unscaled_float() || !is_16_bit_float(conv.types.result) ||
      w[0] % 8 != 0 || w[1] % 8 != 0 || source.shape[1] < kFewestChannels ||
      !std::ranges::all_of(call.inputs, is_aligned) || !is_aligned(call.outputs[0])) {
    return std::nullopt;
  }
  const std::optional<TensorMap::Im2col> bounds = bounds_of(window);
  if (!bounds) return std::nullopt;
  const int64_t filter = conv.w.count() / w[0];
  return ImplicitGemm{
      .gemm = implicit_gemm_of(conv),
      .a = {0, source.transposed(channels_last(source.rank())), {box_rows, 64}, bounds},
      .b = TensorMap::of(1, {.rows = w[0], .columns = filter, .leading = filter}),
      .taps = filter / w[1],
      .tap_stride = w[1],
      .window = window};
}

/// A view of bytes, whose last axis has unit stride, as one of 16-bit pairs.
View in_pairs(View view) {
  view.dtype = DType::U16;
  view.shape.back() /= 2;
  for (int64_t& stride : view.strides) stride /= 2;
  view.strides.back() = 1;
  return view;
}

bool suits_byte_mma(const GemmProblem& gemm, const Call& call) {
  const auto is_known = [](DType dtype) { return !is_float(dtype) || dtype == DType::F8E4M3; };
  const auto is_aligned = [](const View& view) { return view.alignment() >= 16; };
  return gemm.is_quantized() && is_known(gemm.types.a) && is_known(gemm.types.b) &&
         gemm.types.result != DType::F64 && gemm.c.batch == 1 && gemm.a.row_major &&
         !gemm.b.row_major && gemm.c.row_major && gemm.a.columns % 16 == 0 &&
         gemm.a.leading % 16 == 0 && gemm.b.leading % 16 == 0 &&
         std::max({gemm.c.rows, gemm.c.columns, gemm.a.columns}) <= 1 << 30 &&
         is_aligned(call.inputs[0]) && is_aligned(call.inputs[1]);
}

}  // namespace

std::optional<ImplicitGemm> ImplicitGemm::of_quantized(const Call& call) {
  const std::optional<ConvProblem> conv = ConvProblem::of(call);
  ImplicitGemm product;
  if (conv) product.window = window_axes(*conv);
  const std::optional<GemmProblem> gemm =
      product.window.empty() ? GemmProblem::of(call) : implicit_gemm_of(*conv);
  if (!gemm || !suits_byte_mma(*gemm, call)) return std::nullopt;
  product.gemm = *gemm;
  product.tap_stride = gemm->a.columns;
  product.taps = conv ? element_count(spatial(conv->w.shape)) : 1;
  // Rows of 128 bytes, unless half of the last one would be empty.
  const Shape box = {64, round_up(gemm->a.columns, 64) % 128 == 0 ? 64 : 32};
  const auto matrix = [](int64_t rows, int64_t columns, int64_t leading) {
    return in_pairs({.shape = {rows, columns}, .strides = {leading, 1}});
  };
  product.a = {0, matrix(gemm->a.rows, gemm->a.columns, gemm->a.leading), box};
  product.b = {1, matrix(gemm->b.columns, product.taps * gemm->b.rows, gemm->b.leading), box};
  if (!conv || (product.taps == 1 && conv->window == Window::plain(conv->window.rank()))) {
    product.window.clear();
    return product;
  }
  product.a.view = in_pairs(conv->x.transposed(channels_last(conv->x.rank())));
  product.a.im2col = bounds_of(product.window);
  return product.a.im2col ? std::optional(product) : std::nullopt;
}

std::optional<ImplicitGemm> ImplicitGemm::of(const Call& call, int64_t box_rows) {
  if (const std::optional<GemmProblem> gemm = wgmma_problem(call)) {
    return ImplicitGemm{*gemm, TensorMap::of(0, gemm->a, box_rows), TensorMap::of(1, gemm->b)};
  }
  const std::optional<ConvProblem> conv = ConvProblem::of(call);
  return conv ? of_convolution(*conv, call, box_rows) : std::nullopt;
}

Code::Constants ImplicitGemm::constants(const Code::Constants& own) const {
  Code::Constants all = {{"kRows", gemm.c.rows},
                         {"kColumns", gemm.c.columns},
                         {"kDepth", gemm.a.columns},
                         {"kTapStride", tap_stride},
                         {"kRowMajorB", gemm.b.row_major}};
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

}  // namespace netlap::cuda
