// See halo_conv.cuh. A convolution on its own gets a tail that only stores.
#include <algorithm>
#include <bit>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/codegen/windowed_product.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileRows = TileEpilogue::kTileRows;

bool suits(const WindowedProduct& p, const Call& call) {
  constexpr int64_t kFewestRows = 1024;
  const GemmProblem& g = p.gemm;
  // Otherwise a later output's window could start before an earlier one's.
  const auto is_in_order = [](const WindowAxis& a) {
    return (a.outputs - 1) * a.stride < a.inputs;
  };
  const auto is_aligned = [](const View& view) { return view.alignment() >= 16; };
  return g.is_unscaled_float() && is_16_bit_float(g.types.result) && p.taps > 1 &&
         p.group_channels() % 8 == 0 && p.group_columns() % 8 == 0 && p.channels() >= 16 &&
         g.a.leading % 8 == 0 && g.c.rows >= kFewestRows && g.c.rows <= 1 << 30 &&
         std::ranges::all_of(p.window, is_in_order) && std::ranges::all_of(call.inputs, is_aligned);
}

/// The input pixel under the first tap of an output, up to a constant.
int64_t origin_of(std::span<const WindowAxis> window, int64_t row) {
  int64_t pixel = 0;
  int64_t pitch = 1;
  for (auto axis = window.rbegin(); axis != window.rend(); pitch *= axis++->inputs) {
    pixel += row % axis->outputs * axis->stride * pitch;
    row /= axis->outputs;
  }
  return pixel + row * pitch;
}

/// The most input pixels from the first origin of a tile to its last.
int64_t origins_of_a_tile(const WindowedProduct& p) {
  int64_t positions = 1;  // after so many tiles, they start at the same places in an image again
  for (const WindowAxis& axis : p.window) positions *= axis.outputs;
  const int64_t rows = p.gemm.c.rows;
  int64_t most = 0;
  for (int64_t first = 0; first < std::min(rows, positions * kTileRows); first += kTileRows) {
    const int64_t last = std::min(first + kTileRows, rows) - 1;
    most = std::max(most, origin_of(p.window, last) - origin_of(p.window, first) + 1);
  }
  return most;
}

struct Tiling {
  int64_t warpgroups = 0;
  int64_t tile_columns = 0;
  int64_t mma_columns = 0;
  int64_t depth = 0;  ///< the input channels that a tile of columns reads
  int64_t weight_bytes = 0;
  int64_t band_taps = 1;
  int64_t boxes = 0;  ///< of a stage
  int64_t box_pixels = 0;
  int64_t stages = 0;

  int64_t box_channels() const { return depth <= 32 ? 32 : 64; }
  int64_t loaded_bytes() const { return boxes * box_pixels * box_channels() * 2; }
  /// A stage also holds a tile's result.
  int64_t stage_bytes() const { return round_up(std::max(loaded_bytes(), 2 * kBoxBytes), 1024); }
  int64_t shared_bytes() const {
    return warpgroups * stages * stage_bytes() + weight_bytes + kBarrierBytes;
  }
};

Tiling with_columns(const WindowedProduct& p, int64_t tile_columns) {
  const int64_t columns = p.gemm.c.columns;
  Tiling t{.tile_columns = tile_columns,
           .mma_columns = round_up(std::min(tile_columns, columns), 16)};
  for (int64_t first = 0; first < columns; first += tile_columns) {
    const int64_t end = std::min(first + tile_columns, columns);
    const int64_t groups = ceil_div(end, p.group_columns()) - first / p.group_columns();
    t.depth = std::max(t.depth, round_up(groups * p.group_channels(), 16));
  }
  t.weight_bytes = round_up(p.taps * t.depth, 64) * t.mma_columns * 2;
  return t;
}

/// The widest tile whose weights leave room for two stages a warpgroup, with the bands that load
/// least.
std::optional<Tiling> choose_tiling(const WindowedProduct& p, int64_t warpgroups,
                                    const Target& target) {
  constexpr int64_t kMostBoxRows = 256;
  constexpr int64_t kMostStages = 4;
  /// Each tile of columns loads its input channels again.
  constexpr int64_t kMostRereads = 4;
  const auto widest = std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(p.gemm.c.columns, 64)));
  const int64_t origins = origins_of_a_tile(p);
  for (const auto columns : {widest, std::min<uint64_t>(widest, 32)}) {
    Tiling t = with_columns(p, static_cast<int64_t>(columns));
    if (ceil_div(p.group_columns(), t.tile_columns) > kMostRereads ||
        ceil_div(p.gemm.c.columns, t.tile_columns) > target.multiprocessors) {
      break;
    }
    t.warpgroups = warpgroups;
    std::optional<Tiling> best;
    int64_t pixels = origins;
    int64_t pitch = 1;
    for (auto axis = p.window.rbegin(); axis != p.window.rend(); pitch *= axis++->inputs) {
      t.band_taps *= axis->taps;
      pixels += axis->reach() * pitch;
      t.boxes = ceil_div(pixels, kMostBoxRows);
      t.box_pixels = round_up(ceil_div(pixels, t.boxes), 8);
      t.stages = std::min(kMostStages, (shared_bytes_for_data(target) - t.weight_bytes) /
                                           (warpgroups * t.stage_bytes()));
      const bool loads_less =
          !best || t.loaded_bytes() * best->band_taps < best->loaded_bytes() * t.band_taps;
      if (t.stages >= 2 && t.band_taps > 1 && loads_less) best = t;
    }
    if (best) return best;
  }
  return std::nullopt;
}

OwnKernel kernel_for(const Call& call, const WindowedProduct& p, const TileEpilogue& epilogue,
                     const Tiling& t, const Target& target) {
  const GemmProblem& gemm = p.gemm;
  const int64_t threads = t.warpgroups * kWarpgroupThreads;
  const int64_t batch_depth = std::min<int64_t>(t.warpgroups == 2 ? 64 : 32, t.box_channels());
  Geometry g = epilogue.geometry(t.tile_columns, kWarpgroupThreads);
  g.block_per_warpgroup = true;
  const int64_t blocks_of_column =
      std::min(target.multiprocessors / g.fixed_blocks(), ceil_div(gemm.c.rows, kTileRows));
  g.splits = blocks_of_column * t.warpgroups;
  /// For addresses and counters. The accumulators and two batches of operands come on top.
  constexpr int64_t kOtherRegisters = 48;
  const int64_t spare = std::min<int64_t>(255, 65536 / threads) - kOtherRegisters - t.mma_columns -
                        batch_depth - epilogue.column_registers(g);
  g.batch = std::min<int64_t>(g.trips, 4);
  g.prefetches = epilogue.prefetch_registers(g) <= spare;

  Code code;
  code.declare_constants("Shape",
                         {{"kRows", gemm.c.rows},
                          {"kColumns", gemm.c.columns},
                          {"kGroupChannels", p.group_channels()},
                          {"kGroupColumns", p.group_columns()},
                          {"kIsGradient", p.reverses_taps},
                          {"kHasBias", gemm.epilogue.bias},
                          {"kTileColumns", t.tile_columns},
                          {"kMmaColumns", t.mma_columns},
                          {"kColumnTiles", g.fixed_blocks()},
                          {"kBlocksOfColumn", blocks_of_column},
                          {"kWarpgroups", t.warpgroups},
                          {"kDepth", t.depth},
                          {"kBatchDepth", batch_depth},
                          {"kBandTaps", t.band_taps},
                          {"kBoxes", t.boxes},
                          {"kBoxPixels", t.box_pixels},
                          {"kBoxChannels", t.box_channels()},
                          {"kStages", t.stages},
                          {"kStageBytes", t.stage_bytes()},
                          // The kernel after a reduction wants the first rows in the cache.
                          {"kBackwards", epilogue.tail.reduces()},
                          {"kSharedBytes", t.shared_bytes()}});
  code.line("namespace scalar = netlap::fast_math;");
  code.line("netlap::HaloConv<{}, Shape, {}> tiles(maps.of[0], in1, {});", name_of(gemm.types.a),
            window_text(p.window), gemm.epilogue.bias ? "in2" : "nullptr");

  OwnKernel kernel = fused_stages(call, epilogue.tail, g, target, code.text());
  kernel.name = fmt::format("wgmma-halo-{}", threads);
  kernel.tensor_cores = true;
  Stage& stage = kernel.stages.front();
  name_after_product(stage, "halo", call.op.as<Chained>() != nullptr);
  stage.blocks = blocks_of_column * g.fixed_blocks();
  stage.threads = static_cast<int>(threads);
  stage.blocks_per_multiprocessor = 1;
  stage.includes = {"halo_conv.cuh"};
  stage.declarations = mma_atom(gemm.types.a, t.mma_columns);
  stage.shared_bytes = static_cast<int>(t.shared_bytes());
  stage.maps = {TensorMap::of(0, gemm.a)};
  stage.maps[0].box = {t.box_pixels, t.box_channels()};
  return kernel;
}

}  // namespace

void offer_halo_conv(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* chained = call.op.as<Chained>();
  const Call& product = chained ? chained->product : call;
  if (!target.features.wgmma) return;
  const std::optional<WindowedProduct> p = WindowedProduct::of(product);
  if (!p || !suits(*p, product)) return;
  const std::optional<TileEpilogue> epilogue =
      TileEpilogue::of(chained ? *chained : with_storing_tail(call), p->gemm);
  if (!epilogue) return;
  for (const int64_t warpgroups : {2, 3, 4}) {
    const std::optional<Tiling> tiling = choose_tiling(*p, warpgroups, target);
    if (!tiling || (warpgroups == 4 && tiling->mma_columns > 32)) continue;
    kernels.push_back(kernel_for(call, *p, *epilogue, *tiling, target));
  }
}

}  // namespace netlap::cuda
