// See gelu_product.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/pipeline/wgmma_problem.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/fused.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTile = 128;
constexpr int kCluster = 2;
constexpr int kSharedBytes = 225 * 1024;

/// Whether the tail takes GELU of each element of the product, and stores it in the same order.
bool is_plain_gelu(const Chained& op) {
  const auto* fused = op.tail.op.as<Fused>();
  if (!fused || fused->steps.size() != 2 || fused->steps[1].kind != Step::Kind::Apply ||
      fused->steps[1].fn != Fn::Gelu || fused->results != std::vector{1}) {
    return false;
  }
  const View& from = op.tail.inputs[op.link];
  const View& to = op.tail.outputs[0];
  return from.type() == to.type() && from.strides == to.strides && from.is_dense() &&
         to.count() == op.product.outputs[0].count() && to.alignment() >= 16;
}

}  // namespace

void offer_gelu_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* op = call.op.as<Chained>();
  if (!op || !target.features.wgmma || !is_plain_gelu(*op)) return;
  const std::optional<GemmProblem> gemm = wgmma_problem(op->product);
  if (!gemm || gemm->epilogue.residual || gemm->epilogue.activation ||
      gemm->c.columns % kTile != 0 || std::max(gemm->c.rows, gemm->c.columns) > 1 << 22) {
    return;
  }
  const int64_t tiles = ceil_div(gemm->c.rows, kTile * kCluster) * (gemm->c.columns / kTile);
  const int64_t blocks = kCluster * std::min<int64_t>(tiles, target.multiprocessors / kCluster);
  Code code;
  code.line("using namespace netlap::gelu_product;");
  code.line("static_assert(sizeof(Shared) <= {});", kSharedBytes);
  code.line("Block<{}, Sizes{{{}, {}, {}, {}, {}, {}}}>(maps.of, {}).run();",
            name_of(gemm->types.a), gemm->c.rows, gemm->c.columns, gemm->a.columns,
            gemm->b.row_major, kCluster, blocks, gemm->epilogue.bias ? "in2" : "nullptr");
  const Stage stage{.name = "gelu_product_wgmma",
                    .body = code.text(),
                    .blocks = blocks,
                    .threads = 384,
                    .includes = {"cluster.cuh", "tensor_map.cuh", "wgmma.cuh", "gelu_product.cuh"},
                    .shared_bytes = kSharedBytes,
                    .cluster = kCluster,
                    .blocks_per_multiprocessor = 1,
                    .maps = {TensorMap::of(0, gemm->a), TensorMap::of(1, gemm->b),
                             TensorMap::of(call.inputs.size(), gemm->c, 16)}};
  kernels.push_back(
      {.name = "wgmma-gelu", .stages = {stage}, .tensor_cores = true, .portable = false});
}

}  // namespace netlap::cuda
