// See row_gradient.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/conv.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kRoom = int64_t{225} * 1024;

/// Whether the copy engine can move it in planes of 32 channels.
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
  int64_t stretches = 0;  ///< in a row of dy
  int64_t stretch = 0;    ///< pixels of dy
  int64_t span = 0;       ///< the pixels of x that they see
  int64_t team_size = 0;

  explicit Tiling(const ConvProblem& p)
      : input_planes(16 / p.w.shape[3]),
        output_planes(p.w.shape[0] % 96 == 0 ? 3 : 2),
        stretches(ceil_div(p.y.shape[3], 128)),
        stretch(round_up(ceil_div(p.y.shape[3], stretches), 16)),
        span(round_up(stretch + (p.w.shape[3] - 1) * p.window.dilations[1], 8)) {
    while (p.w.shape[1] % (32 * input_planes) != 0) --input_planes;
    slices = 2 * input_planes * p.w.shape[3];
    team_size =
        p.w.shape[2] * p.w.shape[1] / (32 * input_planes) * p.w.shape[0] / (32 * output_planes);
  }

  int64_t stage_bytes() const { return 64 * (input_planes * span + output_planes * stretch); }
  int64_t stages() const { return std::min<int64_t>(kRoom / stage_bytes(), 6); }
};

Stage partial_sums(const ConvProblem& p, const Tiling& t, int64_t teams) {
  const int64_t shared_bytes = t.stages() * t.stage_bytes() + 1024;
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
                                   {"kStretches", t.stretches},
                                   {"kStretch", t.stretch},
                                   {"kSpan", t.span},
                                   {"kTiles", ceil_div(t.slices, 8)},
                                   {"kTeams", teams},
                                   {"kStages", t.stages()},
                                   {"kSharedBytes", shared_bytes}});
  code.line("netlap::row_gradient::Block<{}, Shape>(maps.of).run((float*)workspace);",
            name_of(p.x.dtype));
  return {.name = "netlap_wgmma_row_gradient",
          .body = code.text(),
          .blocks = teams * t.team_size,
          .threads = 256,
          .includes = {"cluster.cuh", "tensor_map.cuh", "wgmma.cuh", "row_gradient.cuh"},
          .shared_bytes = static_cast<int>(shared_bytes),
          .blocks_per_multiprocessor = 1,
          .maps = {{0, p.x.transposed(channels_last(4)), {1, 1, t.span, 32}},
                   {1, p.y.transposed(channels_last(4)), {1, 1, t.stretch, 32}}}};
}

Stage total(const Call& call, int64_t teams) {
  const View& w = call.outputs[0];
  const View ordered = w.transposed({2, 3, 1, 0});
  Code code;
  code.declare_index_types(call, w.count());
  code.line("const int i = blockIdx.x * 256 + threadIdx.x;");
  code.line("if (i >= {}) return;", w.count());
  code.line("float sum = 0;");
  code.line("{} sum += ((const float*)workspace)[j * {} + i];", unrolled("j", teams), w.count());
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
      !has_planes(p->y) || p->w.shape[3] > 16 || p->y.shape[3] < 24 ||
      (p->w.shape[0] % 96 != 0 && p->w.shape[0] % 64 != 0)) {
    return;
  }
  const bool suits_libraries =
      p->w.shape[0] % 128 == 0 && p->w.shape[1] % 128 == 0 && p->window.dilations == Shape{1, 1};
  const Tiling tiling(*p);
  // With few slices, fetching them takes longer than multiplying.
  if (suits_libraries || tiling.slices < 16 || tiling.span > 256 || tiling.stages() < 3 ||
      tiling.team_size > target.multiprocessors) {
    return;
  }
  const int64_t teams = std::min(target.multiprocessors / tiling.team_size,
                                 p->y.shape[0] * p->y.shape[2] * tiling.stretches);
  kernels.push_back({.name = "wgmma-rows",
                     .stages = {partial_sums(*p, tiling, teams), total(call, teams)},
                     .workspace_bytes = 4 * teams * p->w.count(),
                     .tensor_cores = true,
                     .portable = false});
}

}  // namespace netlap::cuda
