#include "ops/cuda/kernels/pipeline/tile_prologue.h"

#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/fused_writer.h"
#include "ops/cuda/kernels/pipeline/sizes.h"

namespace netlap::cuda {

std::optional<TilePrologue> TilePrologue::of(const ChainedPrologue& op, const GemmProblem& gemm) {
  const Matrices& a = gemm.a;
  const View& result = op.prologue.outputs[0];
  FusedProblem work = FusedProblem::of(op.prologue);
  if (a.leading != a.columns || result.count() != a.rows * a.columns ||
      result.offset != op.product.inputs[0].offset || !split_into_rows(work, a.columns) ||
      row_pitch(work, work.inputs) != a.columns) {
    return std::nullopt;
  }
  for (size_t i = 0; i < work.inputs; ++i) {
    work.operands[i].pointer = fmt::format("in{}", op.place_of(i));
  }
  for (size_t i = 0; i < work.inputs; ++i) {
    const FusedProblem::Operand& input = work.operands[i];
    const int64_t pitch = row_pitch(work, i).value_or(0);
    if (input.dtype != result.dtype || input.alignment < 16 || pitch < a.columns ||
        pitch % 8 != 0) {
      continue;
    }
    work.tiled_operand = i;
    work.overwrites_tile = true;
    return TilePrologue{
        std::move(work), {.rows = a.rows, .columns = a.columns, .leading = pitch}, op.place_of(i)};
  }
  return std::nullopt;
}

std::string TilePrologue::text(const Call& call) const {
  constexpr int64_t kBox = 64;
  constexpr int64_t kWidth = 8;
  Geometry g{.is_fixed = std::vector<bool>(work.loops.size()),
             .width = kWidth,
             .fixed_count = source.columns / kWidth,
             .walk_count = source.rows,
             .fixed_threads = kBox / kWidth,
             .team = kWarpgroupThreads / (kBox / kWidth),
             .splits = round_up(source.rows, 2 * kBox) / kBox,
             .block_per_tile = true};
  g.is_fixed.back() = true;
  g.trips = kBox / g.team;
  /// The accumulators leave few registers for the loads of a batch.
  constexpr int64_t kMostBytesForFourRows = 32;
  g.batch = g.bytes_a_trip(work) <= kMostBytesForFourRows ? 4 : 2;
  g.prefetches = g.batch == g.trips;
  Code code;
  code.line("const auto prologue = [&](auto tiles) {{");
  code.declare_index_types(call, source.rows * source.columns);
  write_fused(code, work, g);
  code.line("}};");
  return code.text();
}

}  // namespace netlap::cuda
