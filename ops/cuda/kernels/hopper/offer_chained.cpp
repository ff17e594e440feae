// A matrix product on Hopper whose tiles go straight into a fused kernel's loop.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/wgmma_problem.h"
#include "ops/primitives/chained.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileRows = 128;
constexpr int64_t kThreads = 256;
constexpr int64_t kWidth = 8;

bool suits_the_tiles(const GemmProblem& gemm) {
  return !gemm.epilogue.residual && !gemm.epilogue.activation && gemm.c.columns % 64 == 0;
}

/// The tail with the product's columns as its innermost loop, if it walks the product row by row,
/// once, and reduces over nothing but all of its rows.
std::optional<FusedProblem> tail_of(const Chained& op, int64_t columns) {
  FusedProblem tail = FusedProblem::of(op.tail);
  if (const Loop inner = tail.loops.back(); inner.size > columns && inner.size % columns == 0) {
    if (std::ranges::any_of(inner.paddings,
                            [](const auto& padding) { return padding.has_value(); }))
      return {};
    tail.loops.back().size /= columns;
    for (int64_t& stride : tail.loops.back().strides) stride *= columns;
    tail.loops.push_back(inner);
    tail.loops.back().size = columns;
  }
  int64_t stride = 1;
  for (auto loop = tail.loops.rbegin(); loop != tail.loops.rend(); stride *= loop++->size) {
    const bool is_reduced = tail.reduces() && loop != tail.loops.rbegin();
    if (loop->strides[op.link] != stride || loop->paddings[op.link] || loop->reduced != is_reduced)
      return {};
  }
  if (!tail.may_split || tail.loops.size() < 2 || tail.loops.back().size != columns ||
      stride != op.product.outputs[0].count()) {
    return std::nullopt;
  }
  size_t input = op.product.inputs.size();
  for (size_t i = 0; i < tail.inputs; ++i) {
    if (i != op.link) tail.operands[i].pointer = fmt::format("in{}", input++);
  }
  tail.tiled_operand = op.link;
  return tail;
}

OwnKernel kernel_for(const Call& call, const GemmProblem& gemm, const FusedProblem& tail,
                     int64_t tile_columns, const Target& target) {
  Geometry g{.is_fixed = std::vector<bool>(tail.loops.size()),
             .width = kWidth,
             .fixed_count = gemm.c.columns / kWidth,
             .walk_count = gemm.c.rows,
             .fixed_threads = tile_columns / kWidth,
             .team = kThreads / (tile_columns / kWidth)};
  g.is_fixed.back() = true;
  const int64_t tiles = ceil_div(gemm.c.rows, kTileRows);
  const int64_t blocks =
      std::clamp<int64_t>(2 * target.multiprocessors / g.fixed_blocks(), 1, tiles);
  g.splits = ceil_div(tiles, ceil_div(tiles, blocks));
  g.trips = kTileRows / g.team;
  g.batch = g.bytes_a_trip(tail) <= 64 ? 4 : 2;

  // As many as let two blocks share a multiprocessor.
  const int64_t stages = tile_columns == 64 ? 3 : 2;
  Code code;
  code.line("struct Shape {{ enum : i64 {{ kRows = {}, kDepth = {}, kColumns = {}, kStages = {},",
            gemm.c.rows, gemm.a.columns, tile_columns, stages);
  code.line(
      "  kStrideA = {}, kStrideB = {}, kRowMajorB = {}, kSplits = {}, kBackwards = {} }}; }};",
      gemm.a.leading, gemm.b.leading, gemm.b.row_major, g.splits, tail.reduces());
  code.line(
      "TiledProduct<{0}, Shape> tiles(in0, in1, {1}, blockIdx.x / {2}, blockIdx.x % {2} * {3});",
      name_of(gemm.types.a), gemm.epilogue.bias ? "in2" : "nullptr", g.fixed_blocks(),
      tile_columns);

  OwnKernel kernel = fused_stages(call, tail, g, target, code.text());
  kernel.name = fmt::format("wgmma-{}x{}", kTileRows, tile_columns);
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  stage.name.insert(stage.name.find('_'), "_wgmma");
  stage.includes = {"wgmma.cuh", "tiled_product.cuh"};
  stage.shared_bytes = static_cast<int>(stages * (kTileRows + tile_columns) * 128 +
                                        kTileRows * (tile_columns + 8) * 2);
  return kernel;
}

}  // namespace

void offer_chained(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* op = call.op.as<Chained>();
  if (!op || !op->tail.op.as<Fused>() || !target.features.wgmma) return;
  const std::optional<GemmProblem> gemm = wgmma_problem(op->product);
  if (!gemm || !suits_the_tiles(*gemm)) return;
  const std::optional<FusedProblem> tail = tail_of(*op, gemm->c.columns);
  for (const int64_t columns : {128, 64}) {
    if (tail && gemm->c.columns % columns == 0)
      kernels.push_back(kernel_for(call, *gemm, *tail, columns, target));
  }
}

}  // namespace netlap::cuda
