#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kVectorElements = 8;

}  // namespace

std::optional<TileEpilogue> TileEpilogue::of(const Chained& op, const Matrices& result) {
  std::optional<FusedProblem> tail = chained_tail(op, result.columns);
  if (!tail || result.columns % kVectorElements != 0) return std::nullopt;
  for (const Loop& loop : tail->loops) {
    const bool is_over_rows = &loop != &tail->loops.back();
    if (loop.reduced != (tail->reduces() && is_over_rows)) return std::nullopt;
  }
  return TileEpilogue{std::move(*tail), result.rows, result.columns};
}

Geometry TileEpilogue::geometry(int64_t tile_columns, int64_t threads) const {
  Geometry g{.is_fixed = std::vector<bool>(tail.loops.size()),
             .width = kVectorElements,
             .fixed_count = columns / kVectorElements,
             .walk_count = rows,
             .fixed_threads = tile_columns / kVectorElements};
  g.is_fixed.back() = true;
  g.team = threads / g.fixed_threads;
  g.trips = kTileRows / g.team;
  return g;
}

int64_t TileEpilogue::prefetch_registers(const Geometry& geometry) const {
  const int64_t from_tile = geometry.width * size_of(tail.operands[*tail.tiled_operand].dtype);
  return geometry.batch * (geometry.bytes_a_trip(tail) - from_tile) / 4;
}

int64_t TileEpilogue::column_registers(const Geometry& geometry) const {
  const auto is_per_column = [&](const Step& step) {
    return step.kind == Step::Kind::Reduce ||
           (step.kind == Step::Kind::Load && !geometry.walks(tail, step.operand));
  };
  return geometry.width * std::ranges::count_if(tail.fused.steps, is_per_column);
}

}  // namespace netlap::cuda
