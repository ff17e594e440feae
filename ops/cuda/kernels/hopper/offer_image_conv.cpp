// See image_conv.cuh. A convolution alone is one followed by pooling over a single position.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/pool.h"

namespace netlap::cuda {
namespace {

/// With the filters, more accumulators than this would not fit three blocks' registers.
constexpr int64_t kMostColumns = 112;
constexpr int kBlocksPerMultiprocessor = 3;
constexpr int64_t kHighestBand = 128;
/// What it costs a block to start, counted in rows.
constexpr int64_t kStartRows = 3;
/// Enough for a filter of 7 rows, and for the loads of the next three results.
constexpr int64_t kRingRows = 16;
/// The bytes of one position's 64 results in shared memory, padded to avoid bank conflicts.
constexpr int64_t kPitch = 144;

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
  const int64_t slots = int64_t{kBlocksPerMultiprocessor} * multiprocessors;
  const auto cost = [&](int64_t height) {
    const int64_t rows = (height - 1) * pool.window.strides[0] + pool.kernel[0];
    return ceil_div(others * ceil_div(pooled[2], height), slots) * (rows + kStartRows);
  };
  int64_t band_height = 1;
  for (int64_t height = 2; height <= std::min(pooled[2], kHighestBand); ++height) {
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
      {"kColumns", columns},
      {"kRingRows", kRingRows},
      {"kPitch", kPitch}};
  Code code;
  code.declare_constants("Shape", constants);
  code.line("netlap::image_conv::Block<{}, Shape>(in0, out0).run(in1, {});", name_of(p.x.dtype),
            p.epilogue.bias ? "in2" : "nullptr");
  const int64_t staging = columns * kPitch;
  const int64_t ring = kRingRows * (2 * columns + 8) * 8;
  // compute-sanitizer takes an operand's windows not to overlap, and so checks twice what is read.
  const int64_t margin = columns * 16;
  const Stage stage{.name = "netlap_wgmma_image_conv",
                    .body = code.text(),
                    .blocks = others * bands,
                    .threads = kWarpgroupThreads,
                    .includes = {"image_conv.cuh"},
                    .declarations = mma_atom(p.x.dtype, columns),
                    .shared_bytes = static_cast<int>(staging + ring + margin),
                    .blocks_per_multiprocessor = kBlocksPerMultiprocessor};
  return {.name = "wgmma-image", .stages = {stage}, .tensor_cores = true};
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
