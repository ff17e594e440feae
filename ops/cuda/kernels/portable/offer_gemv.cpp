// See gemv.cuh. A product on its own gets a tail that only stores.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kWidth = 8;
constexpr int64_t kMostThreads = 512;

bool suits(const GemmProblem& g, const Call& call) {
  /// With more, the arithmetic takes longer than the weights take to arrive.
  constexpr int64_t kMostRows = 4;
  constexpr int64_t kLeastDepth = 64;
  constexpr int64_t kLargest = 1 << 24;
  return g.is_unscaled_float() && g.types.accumulator == DType::F32 && g.c.batch == 1 &&
         g.c.rows <= kMostRows && g.a.row_major && g.c.row_major && g.a.columns >= kLeastDepth &&
         g.a.columns % kWidth == 0 && g.a.leading % kWidth == 0 && g.b.leading % kWidth == 0 &&
         std::max({g.a.leading, g.b.leading, g.a.columns, g.c.columns}) <= kLargest &&
         call.inputs[0].alignment() >= 16 && call.inputs[1].alignment() >= 16;
}

/// The numbers of teams in a block that are worth timing. Where the columns are adjacent in memory,
/// more teams read longer runs, but make fewer blocks.
Shape team_counts(const GemmProblem& gemm, const Target& target) {
  if (!gemm.b.row_major) return {1};
  const int64_t teams = gemm.c.columns / kWidth;
  if (teams >= 8 * target.multiprocessors) return {8, 4};
  return teams >= 2 * target.multiprocessors ? Shape{4, 2} : Shape{2, 1};
}

OwnKernel gemv(const Call& call, const Call& product, const GemmProblem& gemm,
               const FusedProblem& tail, DType result, int64_t teams, const Target& target) {
  const int64_t depth = gemm.a.columns;
  const int64_t trips = ceil_div(depth / kWidth * teams, kMostThreads);
  const int64_t threads = round_up(ceil_div(depth / kWidth, trips) * teams, 32);
  Geometry g{.is_fixed = std::vector<bool>(tail.loops.size()),
             .width = kWidth,
             .fixed_count = gemm.c.columns / kWidth,
             .walk_count = gemm.c.rows,
             .fixed_threads = teams,
             .team = threads / teams,
             .trips = gemm.c.rows,
             .batch = gemm.c.rows};
  g.is_fixed.back() = true;
  const bool has_bias = gemm.epilogue.bias;
  Code code;
  code.declare_constants(
      "Shape", {{"kRows", gemm.c.rows},
                {"kColumns", gemm.c.columns},
                {"kDepth", depth},
                {"kPitch", gemm.a.leading},
                {"kWeightPitch", gemm.b.leading},
                {"kDepthIsInner", !gemm.b.row_major},
                {"kBiasAlignment", has_bias ? vector_alignment(product.inputs[2], 0, kWidth) : 1},
                {"kWeightsAreConstant", product.is_constant(1)},
                {"kTeams", teams},
                {"kMembers", g.team},
                // More would displace what the kernels before this one are about to read.
                {"kPrefetches", product.inputs[1].type().bytes() <= target.cache_bytes / 4}});
  code.line("netlap::Gemv<{}, {}, Shape> tiles(in0, in1, {});", name_of(gemm.types.a),
            name_of(result), has_bias ? "in2" : "nullptr");

  OwnKernel kernel = fused_stages(call, tail, g, target, code.text());
  kernel.name = fmt::format("gemv-{}", teams * kWidth);
  Stage& stage = kernel.stages.front();
  name_after_product(stage, "gemv", &call != &product);
  stage.includes = {"gemv.cuh"};
  stage.awaits_in_body = true;
  return kernel;
}

}  // namespace

void offer_gemv(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* chained = call.op.as<Chained>();
  const Call& product = chained ? chained->product : call;
  const std::optional<GemmProblem> gemm = GemmProblem::of(product);
  if (!gemm || !suits(*gemm, product)) return;
  const Chained op = chained ? *chained : with_storing_tail(call);
  std::optional<TileEpilogue> epilogue = TileEpilogue::of(op, *gemm);
  if (!epilogue || epilogue->tail.reduces()) return;
  const DType result = epilogue->take_from_registers(*gemm);
  for (const int64_t teams : team_counts(*gemm, target)) {
    kernels.push_back(gemv(call, product, *gemm, epilogue->tail, result, teams, target));
  }
}

}  // namespace netlap::cuda
