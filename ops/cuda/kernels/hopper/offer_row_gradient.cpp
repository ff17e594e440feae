// See row_gradient.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/primitives/conv.h"

namespace netlap::cuda {
namespace {

constexpr int kWarps = 8;
/// Each warp has the accumulators of up to four slices, and a plane of a tap is two.
constexpr int64_t kMostTapPlanes = 2 * kWarps;
/// With fewer slices, loading them takes longer than multiplying.
constexpr int64_t kFewestSlices = 2 * kWarps;
/// Segments are padded to a multiple of 16 pixels, which wastes too much of a shorter row.
constexpr int64_t kShortestRow = 24;
constexpr int64_t kLongestSegment = 128;
/// TMA's limit on each size of a box.
constexpr int64_t kLongestBox = 256;
constexpr int64_t kFewestStages = 3;
constexpr int64_t kMostStages = 6;

/// Whether TMA can move it in planes of 32 channels.
bool has_planes(const View& image) {
  const View view = image.transposed(channels_last(4));
  const auto has_pitch = [&](int axis) {
    return view.shape[axis] == 1 || (view.strides[axis] > 0 && view.strides[axis] % 8 == 0);
  };
  return view.strides[3] == 1 && view.shape[3] % 32 == 0 && view.alignment() >= 16 &&
         has_pitch(0) && has_pitch(1) && has_pitch(2) && view.count() / view.shape[3] < 1 << 30;
}

struct Tiling {
  int64_t input_planes = 0;
  int64_t output_planes = 0;
  int64_t slices = 0;
  int64_t segments = 0;      ///< in a row of dy
  int64_t segment = 0;       ///< pixels of dy
  int64_t span = 0;          ///< the pixels of x that they see
  int64_t filter_tiles = 0;  ///< the blocks of one split
  int64_t stages = 0;

  Tiling(const ConvProblem& p, const Target& target)
      : input_planes(kMostTapPlanes / p.w.shape[3]),
        output_planes(p.w.shape[0] % 96 == 0 ? 3 : 2),
        segments(ceil_div(p.y.shape[3], kLongestSegment)),
        segment(round_up(ceil_div(p.y.shape[3], segments), 16)),
        span(round_up(segment + (p.w.shape[3] - 1) * p.window.dilations[1], 8)) {
    while (p.w.shape[1] % (32 * input_planes) != 0) --input_planes;
    slices = 2 * input_planes * p.w.shape[3];
    filter_tiles =
        p.w.shape[2] * p.w.shape[1] / (32 * input_planes) * p.w.shape[0] / (32 * output_planes);
    stages = std::min(shared_bytes_for_data(target) / stage_bytes(), kMostStages);
  }

  int64_t stage_bytes() const { return 64 * (input_planes * span + output_planes * segment); }
};

Stage partial_sums(const ConvProblem& p, const Tiling& t, int64_t splits) {
  const int64_t shared_bytes = t.stages * t.stage_bytes() + kBarrierBytes;
  Code code;
  code.declare_constants("Shape", {{"kImages", p.y.shape[0]},
                                   {"kRows", p.y.shape[2]},
                                   {"kInputs", p.w.shape[1]},
                                   {"kOutputs", p.w.shape[0]},
                                   {"kFilterRows", p.w.shape[2]},
                                   {"kTaps", p.w.shape[3]},
                                   {"kRowDilation", p.window.dilations[0]},
                                   {"kColumnDilation", p.window.dilations[1]},
                                   {"kPadTop", p.window.pad_before[0]},
                                   {"kPadLeft", p.window.pad_before[1]},
                                   {"kInputPlanes", t.input_planes},
                                   {"kOutputPlanes", t.output_planes},
                                   {"kSegments", t.segments},
                                   {"kSegment", t.segment},
                                   {"kSpan", t.span},
                                   {"kAtoms", ceil_div(t.slices, kWarps)},
                                   {"kSplits", splits},
                                   {"kStages", t.stages},
                                   {"kSharedBytes", shared_bytes}});
  code.line("netlap::row_gradient::Block<{}, Shape>(maps.of).run((float*)workspace);",
            name_of(p.x.dtype));
  return {.name = "netlap_wgmma_row_gradient",
          .body = code.text(),
          .blocks = splits * t.filter_tiles,
          .threads = 32 * kWarps,
          .includes = {"row_gradient.cuh"},
          .declarations = mma_atom(p.x.dtype, 32 * t.output_planes),
          .shared_bytes = static_cast<int>(shared_bytes),
          .blocks_per_multiprocessor = 1,
          .maps = {{0, p.x.transposed(channels_last(4)), {1, 1, t.span, 32}},
                   {1, p.y.transposed(channels_last(4)), {1, 1, t.segment, 32}}}};
}

/// Adds the splits' partial sums, in a fixed order.
Stage total(const Call& call, int64_t splits) {
  const View& w = call.outputs[0];
  const View ordered = w.transposed({2, 3, 1, 0});
  Code code;
  code.declare_index_types(call, w.count());
  code.line("const int i = blockIdx.x * 256 + threadIdx.x;");
  code.line("if (i >= {}) return;", w.count());
  code.line("float sum = 0;");
  code.line("{} sum += ((const float*)workspace)[j * {} + i];", unrolled("j", splits), w.count());
  code.declare_coordinates("i", {"row", "tap", "input", "output"}, ordered.shape);
  const Shape& s = ordered.strides;
  code.line("out0[row * {}LL + tap * {}LL + input * {}LL + output * {}LL] = {}(sum);", s[0], s[1],
            s[2], s[3], name_of(w.dtype));
  return {
      .name = "netlap_row_gradient_total", .body = code.text(), .blocks = ceil_div(w.count(), 256)};
}

}  // namespace

void offer_row_gradient(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const std::optional<ConvProblem> p = ConvProblem::of(call);
  if (!p || !target.features.wgmma || p->result != ConvProblem::Result::W || p->groups > 1 ||
      p->window.strides != Shape{1, 1} || !is_16_bit_float(p->x.dtype) || !has_planes(p->x) ||
      !has_planes(p->y) || p->w.shape[3] > kMostTapPlanes || p->y.shape[3] < kShortestRow ||
      (p->w.shape[0] % 96 != 0 && p->w.shape[0] % 64 != 0)) {
    return;
  }
  const bool suits_libraries =
      p->w.shape[0] % 128 == 0 && p->w.shape[1] % 128 == 0 && p->window.dilations == Shape{1, 1};
  const Tiling tiling(*p, target);
  if (suits_libraries || tiling.slices < kFewestSlices || tiling.span > kLongestBox ||
      tiling.stages < kFewestStages || tiling.filter_tiles > target.multiprocessors) {
    return;
  }
  const int64_t splits = std::min(target.multiprocessors / tiling.filter_tiles,
                                  p->y.shape[0] * p->y.shape[2] * tiling.segments);
  kernels.push_back({.name = "wgmma-rows",
                     .stages = {partial_sums(*p, tiling, splits), total(call, splits)},
                     .workspace_bytes = 4 * splits * p->w.count(),
                     .tensor_cores = true});
}

}  // namespace netlap::cuda
