// See split_product.cuh.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/implicit_gemm.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileSize = 64;
/// Of the FP32 sums in shared memory, which keeps adjacent rows in different banks.
constexpr int64_t kRowPitch = kTileSize + 16;

struct Tiles {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  int64_t count() const { return rows * columns; }
};

/// The numbers of blocks for each tile that are worth timing, the best guess first.
Shape split_counts(const Tiles& tiles, const Target& target) {
  /// Beyond these, for each multiprocessor, larger tiles are faster since they load less.
  constexpr int64_t kMostTiles = 3;
  constexpr int64_t kMostKTiles = 24;
  if (tiles.count() > kMostTiles * target.multiprocessors ||
      tiles.count() * tiles.depth > kMostKTiles * target.multiprocessors) {
    return {};
  }
  const auto is_possible = [&](int64_t splits, int64_t blocks_per_multiprocessor) {
    return splits <= target.limits.blocks_per_cluster && 2 * splits <= tiles.depth &&
           splits * tiles.count() <= blocks_per_multiprocessor * target.multiprocessors;
  };
  int64_t filling = 1;
  while (is_possible(2 * filling, 1)) filling *= 2;
  Shape counts = {filling};
  if (filling > 1) counts.push_back(filling / 2);
  if (is_possible(2 * filling, 2)) counts.push_back(2 * filling);
  return counts;
}

OwnKernel kernel_for(const Call& call, const Chained& op, const ImplicitGemm& product,
                     TileEpilogue epilogue, const Tiles& tiles, int64_t splits,
                     const Target& target) {
  /// With more, a block of the next kernel could not wait beside this one.
  constexpr int64_t kMostStages = 5;
  const GemmProblem& gemm = product.gemm;
  const DType result = epilogue.take_from_registers(gemm);
  Geometry g = epilogue.geometry(kTileSize, kWarpgroupThreads);
  g.block_per_warpgroup = true;
  g.splits = tiles.rows * splits;
  g.trips = g.batch = ceil_div(kTileSize / splits, g.team);
  const int64_t stages = std::min(ceil_div(tiles.depth, splits), kMostStages);
  const int64_t shared_bytes =
      stages * 2 * kBoxBytes + kTileSize * kRowPitch * size_of(DType::F32) + kBarrierBytes;

  Code code;
  code.declare_constants("Shape",
                         product.constants({{"kColumnTiles", tiles.columns},
                                            {"kSplits", splits},
                                            {"kStages", stages},
                                            {"kRowPitch", kRowPitch},
                                            {"kWeightsAreConstant", op.product.is_constant(1)},
                                            {"kSharedBytes", shared_bytes}}));
  code.line("namespace scalar = netlap::fast_math;");
  code.line("netlap::SplitProduct<{}, {}, Shape, {}> tiles(maps.of, {});", name_of(gemm.types.a),
            name_of(result), window_text(product.window), gemm.epilogue.bias ? "in2" : "nullptr");

  OwnKernel kernel = fused_stages(call, epilogue.tail, g, target, code.text());
  kernel.name = fmt::format("wgmma-split-{}", splits);
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  name_after_product(stage, "wgmma_split", call.op.as<Chained>() != nullptr);
  stage.includes = {"split_product.cuh"};
  stage.declarations = mma_atom(gemm.types.a, kTileSize);
  stage.shared_bytes = static_cast<int>(shared_bytes);
  stage.cluster = static_cast<int>(splits);
  stage.maps = {product.a, product.b};
  stage.awaits_in_body = true;
  return kernel;
}

}  // namespace

void offer_split_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* chained = call.op.as<Chained>();
  if (!target.features.wgmma || (!chained && !call.op.traits().chainable)) return;
  const Chained op = chained ? *chained : with_storing_tail(call);
  const std::optional<ImplicitGemm> product = ImplicitGemm::of(op.product, kTileSize);
  if (!product) return;
  const std::optional<TileEpilogue> epilogue = TileEpilogue::of(op, product->gemm);
  /// For so few rows, `gemv` takes half the time.
  constexpr int64_t kMostRowsOfGemv = 4;
  if (!epilogue || epilogue->rows <= kMostRowsOfGemv) return;
  const Tiles tiles{ceil_div(epilogue->rows, kTileSize), ceil_div(epilogue->columns, kTileSize),
                    product->taps * ceil_div(product->gemm.a.columns, product->tile_depth())};
  for (const int64_t splits : split_counts(tiles, target)) {
    kernels.push_back(kernel_for(call, op, *product, *epilogue, tiles, splits, target));
  }
}

}  // namespace netlap::cuda
