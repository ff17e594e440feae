// See tiled_product.cuh.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/implicit_gemm.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"
#include "ops/cuda/kernels/pipeline/tile_prologue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileRows = TileEpilogue::kTileRows;

/// One way to run the kernel.
struct Schedule {
  std::string engine;
  const char* class_name = nullptr;  ///< in `file`
  Geometry epilogue;
  int64_t blocks = 0;
  int threads = 0;
  int blocks_per_multiprocessor = 1;
  int cluster = 1;
  int64_t staged_tiles = 1;  ///< results that lie in shared memory at once
  int64_t stages = 0;
  int64_t parts = 1;  ///< in which the epilogue takes a tile's columns
  const char* file = "tiled_product.cuh";

  int64_t part_columns() const { return epilogue.fixed_threads * epilogue.width; }
  int64_t tile_columns() const { return parts * part_columns(); }
  int64_t column_tiles() const { return ceil_div(epilogue.fixed_blocks(), parts); }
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

Schedule wide(const TileEpilogue& epilogue, const Target& target) {
  /// Of an epilogue thread's 64, for its columns and the loads of two batches.
  constexpr int64_t kRegistersForData = 24;
  Schedule s{.engine = "wgmma-128x256",
             .class_name = "Wide",
             .threads = 5 * kWarpgroupThreads,
             .cluster = 2,
             .stages = 3,
             .parts = 2,
             .file = "wide_product.cuh"};
  Geometry& g = s.epilogue = epilogue.geometry(128, kWarpgroupThreads);
  g.block_per_tile = g.prefetches = true;
  const int64_t row_tiles = round_up(ceil_div(epilogue.rows, kTileRows), s.cluster);
  g.splits = 2 * row_tiles;
  g.trips /= 2;
  g.batch = 4;
  while (g.batch > 1 &&
         2 * epilogue.prefetch_registers(g) + epilogue.column_registers(g) > kRegistersForData) {
    g.batch /= 2;
  }
  s.blocks = std::min<int64_t>(row_tiles * s.column_tiles(),
                               target.multiprocessors - target.multiprocessors % s.cluster);
  return s;
}

OwnKernel kernel_for(const Call& call, const ImplicitGemm& product, const FusedProblem& tail,
                     const Schedule& s, const Target& target, const std::string& prologue = "") {
  const GemmProblem& gemm = product.gemm;
  Code code;
  code.declare_constants(
      "Shape", product.constants({{"kHasBias", gemm.epilogue.bias},
                                  {"kTileColumns", s.tile_columns()},
                                  {"kColumnTiles", s.column_tiles()},
                                  {"kStages", s.stages},
                                  {"kBlocks", s.blocks},
                                  {"kCluster", s.cluster},
                                  // The kernel after a reduction wants the first rows in the cache.
                                  {"kBackwards", tail.reduces()},
                                  {"kSharedBytes", s.shared_bytes()}}));
  code.line("namespace scalar = netlap::fast_math;");
  code.line("{}netlap::tiled_product::{}<{}, Shape, {}{}> tiles(maps.of, {}{});", prologue,
            s.class_name, name_of(gemm.types.a), window_text(product.window),
            prologue.empty() ? "" : ", decltype(prologue)", gemm.epilogue.bias ? "in2" : "nullptr",
            prologue.empty() ? "" : ", prologue");
  code.line("tiles.run([&] {{");

  OwnKernel kernel = fused_stages(call, tail, s.epilogue, target, code.text());
  kernel.name = s.engine;
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  name_after_product(stage, "wgmma", !call.op.traits().chainable);
  stage.body += "});\n";
  stage.blocks = s.blocks;
  stage.threads = s.threads;
  stage.includes = {s.file};
  stage.declarations = mma_atom(gemm.types.a, s.part_columns());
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

/// Memory limits these products, so half-empty tiles cost little. Each column of tiles repeats the
/// prologue, which soon costs more than storing its result.
void offer_with_prologue(const Call& call, const ChainedPrologue& op, const Target& target,
                         std::vector<OwnKernel>& kernels) {
  constexpr int64_t kMostColumnTiles = 3;
  const auto* with_tail = op.product.op.as<Chained>();
  const Chained chain = with_tail ? *with_tail : with_storing_tail(op.product);
  std::optional<ImplicitGemm> product = ImplicitGemm::of(chain.product, kTileRows);
  if (!product || !product->window.empty() || !product->gemm.is_unscaled_float()) return;
  const std::optional<TilePrologue> prologue = TilePrologue::of(op, product->gemm);
  const std::optional<TileEpilogue> epilogue = TileEpilogue::of(chain, product->gemm);
  if (!prologue || !epilogue) return;
  product->a = TensorMap::of(prologue->source_operand, prologue->source, kTileRows);
  for (const int64_t columns : {128, 64}) {
    Schedule s = cooperative(*epilogue, columns, target);
    if (2 * epilogue->columns <= columns && columns > 64) continue;
    if (s.epilogue.fixed_blocks() > kMostColumnTiles) continue;
    s.engine += "-prologue";
    s.epilogue.prefetches &= columns == 64;  // else the prologue needs those registers
    kernels.push_back(kernel_for(call, *product, epilogue->tail, s, target, prologue->text(call)));
  }
}

}  // namespace

void offer_tiled_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  if (!target.features.wgmma) return;
  if (const auto* op = call.op.as<ChainedPrologue>())
    offer_with_prologue(call, *op, target, kernels);
  const auto* chained = call.op.as<Chained>();
  if (!chained && !call.op.traits().chainable) return;
  const Chained op = chained ? *chained : with_storing_tail(call);
  const std::optional<ImplicitGemm> product = ImplicitGemm::of(op.product, kTileRows);
  if (!product) return;
  const std::optional<TileEpilogue> epilogue = TileEpilogue::of(op, product->gemm);
  if (!epilogue) return;
  const auto offer = [&](const Schedule& schedule) {
    if (fills_tiles(epilogue->columns, schedule.tile_columns()) &&
        schedule.shared_bytes() <= target.limits.shared_bytes_per_block) {
      kernels.push_back(kernel_for(call, *product, epilogue->tail, schedule, target));
    }
  };
  const int64_t depth = product->taps * product->gemm.a.columns;
  // Without a tail, the libraries have faster kernels with these small tiles.
  if (chained) {
    offer(cooperative(*epilogue, 128, target));
    offer(cooperative(*epilogue, 64, target));
    offer(ping_pong(*epilogue, depth, target));
  }
  /// Memory limits shallower products, whatever their tiles. A cluster takes two tiles of rows.
  constexpr int64_t kLeastDepthForWideTiles = 128;
  if (depth >= kLeastDepthForWideTiles && epilogue->rows > kTileRows)
    offer(wide(*epilogue, target));
}

}  // namespace netlap::cuda
