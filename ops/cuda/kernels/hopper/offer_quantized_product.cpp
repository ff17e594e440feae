// See quantized_product.cuh.
#include <algorithm>
#include <numeric>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/implicit_gemm.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

namespace netlap::cuda {
namespace {

/// The threads that share a row of accumulators.
constexpr int64_t kLanesOfRow = 4;
/// What must be in flight from the L2 cache to keep the tensor cores busy.
constexpr int64_t kLeastRingBytes = int64_t{64} << 10;
/// Shared memory beyond this is better left to the L1 cache, which serves the epilogue.
constexpr int64_t kMostRingBytes = int64_t{160} << 10;
constexpr int64_t kMostStages = 12;

struct Schedule {
  int64_t tile_rows = 0;
  int64_t tile_columns = 0;
  int64_t tile_depth = 0;
  int64_t column_tiles = 0;
  int consumers = 0;
  bool keeps_b = false;
  int cluster = 1;
  int64_t stages = 0;
  int64_t blocks = 0;
  int64_t shared_bytes = 0;
};

Schedule schedule_for(const ImplicitGemm& product, int64_t tile_rows, int64_t tile_columns,
                      const Target& target) {
  const GemmProblem& gemm = product.gemm;
  Schedule s{tile_rows, tile_columns, product.tile_depth(), ceil_div(gemm.c.columns, tile_columns)};
  // With half as many accumulators, the registers allow a third warpgroup.
  s.consumers = tile_rows * tile_columns > int64_t{128} * 64 ? 2 : 3;
  const int64_t row_tiles = ceil_div(gemm.c.rows, tile_rows);
  const int64_t b_bytes = product.taps * round_up(gemm.a.columns, s.tile_depth) * tile_columns;
  // Each block must then keep its columns, which may leave up to an eighth of the card idle.
  const int64_t blocks_of_column = target.multiprocessors / s.column_tiles;
  s.keeps_b = b_bytes + kLeastRingBytes <= shared_bytes_for_data(target) &&
              8 * blocks_of_column * s.column_tiles >= int64_t{7} * target.multiprocessors;
  if (s.keeps_b) {
    s.blocks = std::min(blocks_of_column, row_tiles) * s.column_tiles;
  } else {
    s.cluster = row_tiles > 1 && tile_columns == 128 ? 2 : 1;
    s.blocks = std::min<int64_t>(round_up(row_tiles, s.cluster) * s.column_tiles,
                                 target.multiprocessors - target.multiprocessors % s.cluster);
  }
  const int64_t kept = s.keeps_b ? b_bytes : 0;
  const int64_t stage = (tile_rows + (s.keeps_b ? 0 : tile_columns)) * s.tile_depth;
  const int64_t ring = std::max(kMostRingBytes - kept, kLeastRingBytes);
  s.stages = std::min(std::min(ring, shared_bytes_for_data(target) - kept) / stage, kMostStages);
  s.shared_bytes = kept + s.stages * stage + kBarrierBytes;
  return s;
}

/// The adjacent columns of a thread: 16 bytes of the widest operand that is as large as the result.
int64_t width_for(const TileEpilogue& epilogue) {
  const FusedProblem& tail = epilogue.tail;
  const Geometry g = epilogue.geometry(128, kWarpgroupThreads);
  int64_t widest = 1;
  for (size_t i = 0; i < tail.operands.size(); ++i) {
    if (i != tail.tiled_operand && g.walks(tail, i) && tail.loops.back().strides[i] != 0) {
      widest = std::max(widest, size_of(tail.operands[i].dtype));
    }
  }
  return std::gcd(std::max<int64_t>(16 / widest, 8), epilogue.columns);
}

Geometry geometry_for(const TileEpilogue& epilogue, const Schedule& s) {
  const int64_t width = width_for(epilogue);
  Geometry g{.is_fixed = std::vector<bool>(epilogue.tail.loops.size()),
             .width = width,
             .fixed_count = epilogue.columns / width,
             .walk_count = epilogue.rows,
             .fixed_threads = kLanesOfRow,
             .team = kWarpgroupThreads / kLanesOfRow,
             .block_per_tile = true};
  g.is_fixed.back() = true;
  g.trips = g.batch = s.tile_rows / g.team;
  // Half as many registers as the accumulators take may wait for memory beside them.
  const int64_t groups = s.tile_columns / (kLanesOfRow * width);
  g.prefetches = 2 * groups * epilogue.prefetch_registers(g) <=
                 s.tile_rows * s.tile_columns / kWarpgroupThreads;
  return g;
}

/// Row `8 i + 2 lane + j` of a box is column `width * lane + 2 i + j` of its group.
TensorMap interleaved(const TensorMap& b, int64_t width) {
  const int64_t pitch = b.view.strides[0];
  return {b.operand,
          {.dtype = b.view.dtype,
           .shape = {width / 2, b.view.shape[0] / width, 2, b.view.shape[1]},
           .strides = {2 * pitch, width * pitch, pitch, 1}},
          {width / 2, kLanesOfRow, 2, b.box.back()}};
}

OwnKernel kernel_for(const Call& call, const ImplicitGemm& product, const TileEpilogue& epilogue,
                     const Schedule& s, const Target& target) {
  const GemmProblem& gemm = product.gemm;
  const Geometry g = geometry_for(epilogue, s);
  Code code;
  code.declare_constants("Shape", {{"kRows", gemm.c.rows},
                                   {"kColumns", gemm.c.columns},
                                   {"kDepth", gemm.a.columns},
                                   {"kTileRows", s.tile_rows},
                                   {"kTileColumns", s.tile_columns},
                                   {"kTileDepth", s.tile_depth},
                                   {"kColumnTiles", s.column_tiles},
                                   {"kWidth", g.width},
                                   {"kConsumers", s.consumers},
                                   {"kKeepsB", s.keeps_b},
                                   {"kStages", s.stages},
                                   {"kBlocks", s.blocks},
                                   {"kCluster", s.cluster},
                                   {"kSharedBytes", s.shared_bytes}});
  code.line("namespace scalar = netlap::fast_math;");
  code.line("netlap::QuantizedProduct<{}, {}, {}, Shape, {}> product(maps.of);",
            name_of(gemm.types.a), name_of(gemm.types.b), name_of(gemm.types.accumulator),
            window_text(product.window));
  code.line("product.run([&](auto tiles) {{");

  OwnKernel kernel = fused_stages(call, epilogue.tail, g, target, code.text());
  kernel.name = fmt::format("wgmma-8bit-{}x{}", s.tile_rows, s.tile_columns);
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  stage.name.insert(stage.name.find('_'), "_wgmma_8bit");
  stage.body += "});\n";
  stage.blocks = s.blocks;
  stage.threads = (s.consumers + 1) * kWarpgroupThreads;
  stage.includes = {"quantized_product.cuh"};
  stage.declarations = byte_mma_atom(gemm.types.a, gemm.types.b, s.tile_columns);
  stage.shared_bytes = static_cast<int>(s.shared_bytes);
  stage.cluster = s.cluster;
  stage.blocks_per_multiprocessor = 1;
  stage.maps = {product.a, interleaved(product.b, g.width)};
  stage.maps[0].box[0] = s.tile_rows;
  return kernel;
}

}  // namespace

void offer_quantized_product(const Call& call, const Target& target,
                             std::vector<OwnKernel>& kernels) {
  if (!target.features.wgmma) return;
  const auto* chained = call.op.as<Chained>();
  const std::optional<ImplicitGemm> product =
      ImplicitGemm::of_quantized(chained ? chained->product : call);
  if (!product) return;
  std::optional<TileEpilogue> epilogue =
      TileEpilogue::of(chained ? *chained : with_storing_tail(call), product->gemm);
  if (!epilogue || epilogue->tail.reduces() || !epilogue->tail.fused.packed.empty()) return;
  epilogue->tail.tiles_in_registers = true;
  const auto offer = [&](int64_t rows, int64_t columns) {
    const Schedule s = schedule_for(*product, rows, columns, target);
    // Low tiles that load b anew would move too much, unless there are no more rows.
    if (rows == 128 || s.keeps_b || epilogue->rows <= rows) {
      kernels.push_back(kernel_for(call, *product, *epilogue, s, target));
    }
  };
  if (epilogue->columns > 64) {
    offer(128, 128);
    offer(64, 128);
  }
  offer(128, 64);
}

}  // namespace netlap::cuda
