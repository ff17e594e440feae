// See image_conv.cuh. A convolution alone is one followed by pooling over a single position.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/pool.h"

namespace netlap::cuda {
namespace {

/// With the filters, more accumulators than this would not fit three blocks' registers.
constexpr int64_t kMostColumns = 112;
constexpr int kBlocksTogether = 3;

bool lies_channels_last(const View& view) { return !unless_dense(view, channels_last(4)); }

bool suits(const ConvProblem& p) {
  return p.result == ConvProblem::Result::Y && is_16_bit_float(p.x.dtype) && p.window.rank() == 2 &&
         p.groups == 1 && p.x.shape[1] == 4 && p.w.shape[0] % 64 == 0 && p.w.shape[2] <= 7 &&
         p.w.shape[3] <= 8 && p.window.strides[0] <= 2 && p.window.strides[1] == 2 &&
         p.window.dilations == Shape{1, 1} && !p.epilogue.residual &&
         p.epilogue.activation.value_or(Fn::Relu) == Fn::Relu && lies_channels_last(p.x) &&
         lies_channels_last(p.w) && p.x.count() / p.x.shape[0] < INT32_MAX;
}

/// Down the image a running maximum is kept, so windows may share no more than one row.
bool suits(const Pool& pool) {
  const int64_t overlap = pool.kernel[0] - pool.window.strides[0];
  return pool.kind == Pool::Kind::Max && !pool.with_taps && pool.window.dilations == Shape{1, 1} &&
         (overlap == 0 || overlap == 1) && pool.kernel[1] <= 8 &&
         std::ranges::max(pool.window.pad_before) < std::ranges::min(pool.kernel) &&
         std::ranges::max(pool.window.pad_after) < std::ranges::min(pool.kernel);
}

std::string multiply_text(int64_t columns, DType dtype) {
  const Axes sums = all_axes(columns / 2);
  const int64_t next = columns / 2;
  return fmt::format(
      R"([](float (&d)[{0}], const u32 (&a)[4], u64 b) {{ asm volatile()"
      R"("wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, {{%{0},%{4},%{5},%{6}}}, %{7}, 1, 1, 1, 0;")"
      R"( : {8} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); }})",
      next, columns, name_of(dtype),
      join(sums, ",", [](int64_t i) { return fmt::format("%{}", i); }), next + 1, next + 2,
      next + 3, next + 4,
      join(sums, ", ", [](int64_t i) { return fmt::format(R"("+f"(d[{}]))", i); }));
}

OwnKernel kernel_for(const ConvProblem& p, const Pool& pool, const Shape& pooled,
                     int multiprocessors) {
  const int64_t stride = pool.window.strides[1];
  const int64_t widest = (kMostColumns - pool.kernel[1]) / stride + 1;
  const int64_t strips = p.y.shape[3] <= kMostColumns ? 1 : ceil_div(pooled[3], widest);
  const int64_t strip_width = ceil_div(pooled[3], strips);
  const int64_t columns =
      round_up(std::min((strip_width - 1) * stride + pool.kernel[1], p.y.shape[3]), 8);
  // Low bands fill the card evenly, and high ones load the filters and shared rows less often.
  const int64_t others = pooled[0] * strips * (pooled[1] / 64);
  const int64_t slots = int64_t{kBlocksTogether} * multiprocessors;
  const auto cost = [&](int64_t height) {
    const int64_t rows = (height - 1) * pool.window.strides[0] + pool.kernel[0];
    return ceil_div(others * ceil_div(pooled[2], height), slots) * (rows + 3);
  };
  int64_t band_height = 1;
  for (int64_t height = 2; height <= std::min<int64_t>(pooled[2], 128); ++height) {
    if (cost(height) < cost(band_height)) band_height = height;
  }
  const int64_t bands = ceil_div(pooled[2], band_height);

  const std::vector<std::pair<std::string_view, int64_t>> constants = {
      {"kHeight", p.x.shape[2]},
      {"kWidth", p.x.shape[3]},
      {"kFilters", p.w.shape[0]},
      {"kTapsY", p.w.shape[2]},
      {"kTapsX", p.w.shape[3]},
      {"kStrideY", p.window.strides[0]},
      {"kPadY", p.window.pad_before[0]},
      {"kPadX", p.window.pad_before[1]},
      {"kConvHeight", p.y.shape[2]},
      {"kConvWidth", p.y.shape[3]},
      {"kRelu", p.epilogue.activation ? 1 : 0},
      {"kPoolY", pool.kernel[0]},
      {"kPoolX", pool.kernel[1]},
      {"kPoolStrideY", pool.window.strides[0]},
      {"kPoolStrideX", stride},
      {"kPoolPadY", pool.window.pad_before[0]},
      {"kPoolPadX", pool.window.pad_before[1]},
      {"kPooledHeight", pooled[2]},
      {"kPooledWidth", pooled[3]},
      {"kStrips", strips},
      {"kStripWidth", strip_width},
      {"kBands", bands},
      {"kBandHeight", band_height},
      {"kColumns", columns}};
  Code code;
  code.declare_constants("Shape", constants);
  code.line("ImageConv<{}, Shape>(in0, out0).run(in1, {}, {});", name_of(p.x.dtype),
            p.epilogue.bias ? "in2" : "nullptr", multiply_text(columns, p.x.dtype));
  const int64_t staging = columns * 144;
  const int64_t ring = 16 * (2 * columns + 8) * 8;
  // compute-sanitizer takes an operand's windows not to overlap, and so checks twice what is read.
  const int64_t margin = columns * 16;
  const Stage stage{.name = "netlap_wgmma_image_conv",
                    .body = code.text(),
                    .blocks = others * bands,
                    .threads = 128,
                    .includes = {"image_conv.cuh"},
                    .shared_bytes = static_cast<int>(staging + ring + margin),
                    .blocks_per_multiprocessor = kBlocksTogether};
  return {.name = "wgmma-image", .stages = {stage}, .tensor_cores = true, .portable = false};
}

}  // namespace

void offer_image_conv(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* chained = call.op.as<Chained>();
  const std::optional<ConvProblem> conv = ConvProblem::of(chained ? chained->product : call);
  if (!target.features.wgmma || !conv || !suits(*conv)) return;
  const Pool alone{Pool::Kind::Max, {1, 1}, Window::plain(2)};
  const Pool* pool = chained ? chained->tail.op.as<Pool>() : &alone;
  if (!pool || (chained && (chained->keeps_product || chained->tail.inputs[0] != conv->y)) ||
      !suits(*pool) || !lies_channels_last(call.outputs[0])) {
    return;
  }
  kernels.push_back(kernel_for(*conv, *pool, call.outputs[0].shape, target.multiprocessors));
}

}  // namespace netlap::cuda
