// See tiled_product.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/implicit_gemm.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileRows = TileEpilogue::kTileRows;

/// One way to run the kernel.
struct Schedule {
  std::string engine;
  const char* class_name = nullptr;  ///< in tiled_product.cuh
  Geometry epilogue;
  int64_t blocks = 0;
  int threads = 0;
  int blocks_per_multiprocessor = 1;
  int cluster = 1;
  int64_t staged_tiles = 1;  ///< results that lie in shared memory at once
  int64_t stages = 0;

  int64_t tile_columns() const { return epilogue.fixed_threads * epilogue.width; }
  int64_t shared_bytes() const {
    const int64_t stage_bytes = (kTileRows + tile_columns()) / 64 * kBoxBytes;
    return stages * stage_bytes + staged_tiles * kTileRows * tile_columns() * 2 + kBarrierBytes;
  }
};

/// A block keeps its columns, so it loads their operands once, and sums them in registers.
Schedule cooperative(const TileEpilogue& epilogue, int64_t tile_columns, const Target& target) {
  /// With more than this to load for each row, four rows at a time would not fit the registers.
  constexpr int64_t kMostBytesForFourRows = 64;
  /// Of a thread's 128, during the main loop. With more, ptxas 13.0 spills.
  constexpr int64_t kRegistersForData = 104;
  Schedule s{.engine = fmt::format("wgmma-{}x{}", kTileRows, tile_columns),
             .class_name = "Cooperative",
             .threads = 2 * kWarpgroupThreads,
             .blocks_per_multiprocessor = 2,
             // Two such blocks share a multiprocessor, and leave its L1 cache room for their loads.
             .stages = tile_columns == 64 ? 3 : 2};
  Geometry& g = s.epilogue = epilogue.geometry(tile_columns, s.threads);
  const int64_t row_tiles = ceil_div(epilogue.rows, kTileRows);
  const int64_t most = std::clamp<int64_t>(
      s.blocks_per_multiprocessor * target.multiprocessors / g.fixed_blocks(), 1, row_tiles);
  g.splits = ceil_div(row_tiles, ceil_div(row_tiles, most));
  g.batch = g.bytes_a_trip(epilogue.tail) <= kMostBytesForFourRows ? 4 : 2;
  const int64_t accumulators = kTileRows * tile_columns / s.threads;
  g.prefetches = accumulators + epilogue.prefetch_registers(g) + epilogue.column_registers(g) <=
                 kRegistersForData;
  s.blocks = g.splits * g.fixed_blocks();
  return s;
}

bool is_plain_gelu(const Fused& tail) {
  return tail.steps.size() == 2 && tail.steps[1].kind == Step::Kind::Apply &&
         tail.steps[1].fn == Fn::Gelu && tail.results == std::vector{1};
}

Schedule ping_pong(const TileEpilogue& epilogue, int64_t depth, const Target& target) {
  /// Of a thread's 232, beside its 128 accumulators.
  constexpr int64_t kPrefetchRegisters = 64;
  /// A fifth stage takes half of what is left of the L1 cache, which the epilogue's loads and
  /// stores need. On an H200 it cost up to 12% at depths to 768, and gained up to 9% from 1024.
  constexpr int64_t kDepthForFiveStages = 1024;
  // Users pin and save names, so plain GELU keeps the one that it has had since release 1.
  Schedule s{.engine = is_plain_gelu(epilogue.tail.fused) ? "wgmma-gelu" : "wgmma-pingpong",
             .class_name = "PingPong",
             .threads = kWarpSpecializedThreads,
             .cluster = 2,
             .staged_tiles = 2,
             .stages = depth >= kDepthForFiveStages ? 5 : 4};
  Geometry& g = s.epilogue = epilogue.geometry(128, kWarpgroupThreads);
  g.block_per_tile = g.prefetches = true;
  g.splits = round_up(ceil_div(epilogue.rows, kTileRows), s.cluster);
  g.batch = 8;
  while (g.batch > 1 && epilogue.prefetch_registers(g) > kPrefetchRegisters) g.batch /= 2;
  s.blocks = std::min<int64_t>(g.splits * g.fixed_blocks(),
                               target.multiprocessors - target.multiprocessors % s.cluster);
  return s;
}

OwnKernel kernel_for(const Call& call, const ImplicitGemm& product, const FusedProblem& tail,
                     const Schedule& s, const Target& target) {
  const GemmProblem& gemm = product.gemm;
  Code code;
  code.declare_constants("Shape",
                         {{"kRows", gemm.c.rows},
                          {"kColumns", gemm.c.columns},
                          {"kDepth", gemm.a.columns},
                          {"kTapStride", product.tap_stride},
                          {"kRowMajorB", gemm.b.row_major},
                          {"kHasBias", gemm.epilogue.bias},
                          {"kTileColumns", s.tile_columns()},
                          {"kColumnTiles", s.epilogue.fixed_blocks()},
                          {"kStages", s.stages},
                          {"kBlocks", s.blocks},
                          {"kCluster", s.cluster},
                          // The kernel after a reduction wants the first rows in the cache.
                          {"kBackwards", tail.reduces()},
                          {"kSharedBytes", s.shared_bytes()}});
  code.line("namespace scalar = netlap::fast_math;");
  code.line("netlap::tiled_product::{}<{}, Shape, {}> tiles(maps.of, {});", s.class_name,
            name_of(gemm.types.a), window_text(product.window),
            gemm.epilogue.bias ? "in2" : "nullptr");
  code.line("tiles.run([&] {{");

  OwnKernel kernel = fused_stages(call, tail, s.epilogue, target, code.text());
  kernel.name = s.engine;
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  stage.name.insert(stage.name.find('_'), "_wgmma");
  stage.body += "});\n";
  stage.blocks = s.blocks;
  stage.threads = s.threads;
  stage.includes = {"tiled_product.cuh"};
  stage.declarations = mma_atom(gemm.types.a, s.tile_columns());
  stage.shared_bytes = static_cast<int>(s.shared_bytes());
  stage.cluster = s.cluster;
  stage.blocks_per_multiprocessor = s.blocks_per_multiprocessor;
  stage.maps = {product.a, product.b};
  return kernel;
}

/// Whether tiles of that width waste at most a quarter of their columns.
bool fills_tiles(int64_t columns, int64_t tile_columns) {
  return 4 * columns >= 3 * round_up(columns, tile_columns);
}

}  // namespace

void offer_tiled_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* op = call.op.as<Chained>();
  if (!op || !target.features.wgmma) return;
  const std::optional<ImplicitGemm> product = ImplicitGemm::of(op->product, kTileRows);
  if (!product) return;
  const std::optional<TileEpilogue> epilogue = TileEpilogue::of(*op, product->gemm);
  if (!epilogue) return;
  const auto offer = [&](const Schedule& schedule) {
    if (fills_tiles(epilogue->columns, schedule.tile_columns()) &&
        schedule.shared_bytes() <= target.limits.shared_bytes_per_block) {
      kernels.push_back(kernel_for(call, *product, epilogue->tail, schedule, target));
    }
  };
  offer(cooperative(*epilogue, 128, target));
  offer(cooperative(*epilogue, 64, target));
  offer(ping_pong(*epilogue, product->taps * product->gemm.a.columns, target));
}

}  // namespace netlap::cuda
