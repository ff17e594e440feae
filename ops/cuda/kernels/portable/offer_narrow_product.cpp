// See narrow_product.cuh. A product on its own gets a tail that only stores.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/codegen/windowed_product.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"
#include "ops/primitives/chained_prologue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kLanesOfRow = 4;

bool suits(const WindowedProduct& p, const Call& call) {
  /// From this many channels on both sides, the libraries' tiles are full.
  constexpr int64_t kWide = 64;
  /// Each block of 32 columns reads all of a again, and each block of rows the weights.
  constexpr int64_t kMostWeights = 16384;
  constexpr int64_t kFewestRows = 1024;
  const GemmProblem& g = p.gemm;
  return g.is_unscaled_float() && is_16_bit_float(g.types.result) && p.channels() % 4 == 0 &&
         g.a.leading % 4 == 0 && call.inputs[0].alignment() >= 16 &&
         std::min(p.channels(), g.c.columns) < kWide && p.groups == 1 &&
         p.taps * p.channels() * round_up(g.c.columns, 32) <= kMostWeights &&
         g.c.rows >= kFewestRows && g.c.rows <= 1 << 30 && g.b.leading <= kMostWeights;
}

/// Whether the prologue only rounds row-major images, and pads their few channels to `channels`.
bool only_interleaves(const ChainedPrologue& op, int64_t channels) {
  const Fused& work = *op.prologue.op.as<Fused>();
  const View& images = op.prologue.inputs[0];
  const View& result = op.prologue.outputs[0];
  const auto is_plain = [&](const Step& step) {
    return step.kind == Step::Kind::Load ||
           (step.kind == Step::Kind::Apply && step.fn == Fn::Cast && step.dtype == result.dtype);
  };
  const auto stays_in_place = [](const Padding& padding) {
    return padding.start == 0 && padding.step == 1;
  };
  Shape padded = images.shape;
  if (padded.size() < 3 || padded[1] > channels) return false;
  padded[1] = channels;
  return channels <= 8 && op.prologue.inputs.size() == 1 && result == op.product.inputs[0] &&
         padded == result.shape && images.is_dense(all_axes(images.rank())) &&
         (images.dtype == DType::F32 || images.dtype == result.dtype) &&
         std::ranges::all_of(work.steps, is_plain) &&
         std::ranges::all_of(work.paddings[0], stays_in_place);
}

}  // namespace

void offer_narrow_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* with_prologue = call.op.as<ChainedPrologue>();
  const Call& rest = with_prologue ? with_prologue->product : call;
  const auto* chained = rest.op.as<Chained>();
  const Call& product = chained ? chained->product : rest;
  const std::optional<WindowedProduct> p = WindowedProduct::of(product);
  if (!target.features.mma_m16n8k16 || !p || !suits(*p, product)) return;
  if (with_prologue && (p->window.empty() || !only_interleaves(*with_prologue, p->channels())))
    return;
  const GemmProblem& gemm = p->gemm;
  const Chained op = chained ? *chained : with_storing_tail(product);
  std::optional<TileEpilogue> epilogue = TileEpilogue::of(op, gemm);
  if (!epilogue) return;
  const DType result = epilogue->take_from_registers(gemm);
  const FusedProblem& tail = epilogue->tail;

  const int64_t depth = p->taps * p->channels();
  const int64_t unit = depth > 16 && p->channels() % 8 == 0 && gemm.a.leading % 8 == 0 ? 8 : 4;
  const int64_t width = gemm.c.columns <= 16 && tail.fused.packed.empty() ? 4 : 8;
  Geometry g{.is_fixed = std::vector<bool>(tail.loops.size()),
             .width = width,
             .fixed_count = gemm.c.columns / width,
             .walk_count = gemm.c.rows,
             .fixed_threads = kLanesOfRow,
             .team = kThreads / kLanesOfRow};
  g.is_fixed.back() = true;
  /// Of a thread's 128. The rest hold addresses, weights and the loads of the next chunk.
  constexpr int64_t kRegistersForRows = 80;
  const auto registers = [&] {
    return g.batch * (width + unit / 2) + epilogue->prefetch_registers(g) +
           epilogue->column_registers(g);
  };
  g.batch = 8;
  while (g.batch > 2 && registers() > kRegistersForRows) g.batch /= 2;
  g.trips = g.batch;
  constexpr int64_t kBlocksPerMultiprocessor = 2;
  const int64_t tiles = ceil_div(gemm.c.rows, g.team * g.batch);
  g.splits = std::clamp<int64_t>(
      kBlocksPerMultiprocessor * target.multiprocessors / g.fixed_blocks(), 1, tiles);

  const View& source = call.inputs[0];
  if (with_prologue && unit != p->channels()) return;
  Code code;
  code.declare_constants(
      "Shape", {{"kRows", gemm.c.rows},
                {"kColumns", gemm.c.columns},
                {"kChannels", p->channels()},
                {"kPlanes", with_prologue ? source.shape[1] : 0},
                // Of the planes, or else of the pixels.
                {"kPitch", with_prologue ? element_count(spatial(source.shape)) : gemm.a.leading},
                {"kChannelStride", gemm.b.row_stride()},
                {"kColumnStride", gemm.b.column_stride()},
                {"kTapStride", p->tap_stride},
                {"kReversesTaps", p->reverses_taps},
                {"kUnit", unit},
                {"kWidth", width},
                {"kResults", g.batch},
                {"kThreads", kThreads},
                {"kColumnBlocks", g.fixed_blocks()},
                {"kSplits", g.splits}});
  code.line("namespace scalar = netlap::fast_math;");
  code.line("netlap::NarrowProduct<{}, {}, {}, Shape, {}> tiles(in0, in1, {});",
            name_of(gemm.types.a), name_of(source.dtype), name_of(result), window_text(p->window),
            gemm.epilogue.bias ? "in2" : "nullptr");

  OwnKernel kernel = fused_stages(call, tail, g, target, code.text());
  kernel.name = with_prologue ? "mma-narrow-planes" : "mma-narrow";
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  stage.name = "netlap_narrow" + (chained ? stage.name.substr(stage.name.find('_')) : "");
  stage.includes = {"narrow_product.cuh", "fast_math.cuh"};
  // The weights, and later the partial sums of a tail: up to 8 bytes a column for each warp.
  const int64_t columns = kLanesOfRow * width;
  stage.shared_bytes = static_cast<int>(
      columns * std::max(2 * round_up(depth, kLanesOfRow * unit), kThreads / 32 * 8));
  kernels.push_back(std::move(kernel));
}

}  // namespace netlap::cuda
