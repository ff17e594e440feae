// See product_pair.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/cuda/kernels/pipeline/wgmma_problem.h"
#include "ops/primitives/chained.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kTileRows = 128;
/// Of one slot for each of the eight consumer warps.
constexpr int64_t kSlotBytes = 2 * kBoxBytes;
/// Two slots hold stores, and the others the loads that hide the memory's latency.
constexpr int64_t kFewestSlots = 6;
constexpr int64_t kMostSlots = 8;
/// Of a thread's 232 registers, those for its share of a and of the last result. The others hold 64
/// columns of the middle, and addresses.
constexpr int64_t kRegistersForOperands = 160;

/// One of a chain's products, and where its inputs lie among the chain's. Its depth and width count
/// boxes of 64 columns.
struct Part {
  GemmProblem gemm;
  std::vector<size_t> inputs;

  int64_t depth() const { return gemm.a.columns / 64; }
  int64_t width() const { return gemm.c.columns / 64; }
  bool has_relu() const { return gemm.epilogue.activation.has_value(); }
  std::string bias() const {
    return gemm.epilogue.bias ? fmt::format("in{}", inputs[Epilogue::bias_input()]) : "nullptr";
  }
};

struct Pair {
  std::optional<Part> shortcut;  ///< its result is the residual of `first`
  Part first;
  std::optional<Part> second;  ///< of the result of `first`
  bool keeps_middle = true;

  int64_t depth() const { return first.depth() + (shortcut ? shortcut->depth() : 0); }
  bool reads_residual() const { return first.gemm.epilogue.residual && !shortcut; }
  int64_t last_width() const { return second ? second->width() : 0; }
  /// The weights for 64 columns of the middle.
  int64_t stage_bytes() const { return (depth() + last_width()) * kBoxBytes; }
  int64_t operand_registers() const { return 16 * depth() + 32 * last_width(); }
};

std::optional<Part> part_of(const Call& call, const std::vector<size_t>& inputs) {
  const std::optional<GemmProblem> gemm = wgmma_problem(call);
  if (!gemm || gemm->a.columns % 64 != 0 || gemm->c.columns % 64 != 0 ||
      gemm->epilogue.activation.value_or(Fn::Relu) != Fn::Relu) {
    return std::nullopt;
  }
  return Part{*gemm, inputs};
}

/// `inputs` says where each of the call's inputs lies among those of the outermost chain.
std::optional<Pair> pair_of(const Call& call, const std::vector<size_t>& inputs) {
  const auto* op = call.op.as<Chained>();
  if (!op) {
    const std::optional<Part> alone = part_of(call, inputs);
    return alone ? std::optional(Pair{.first = *alone}) : std::nullopt;
  }
  const auto split = inputs.begin() + std::ssize(op->product.inputs);
  std::vector<size_t> later(split, inputs.end());
  later.insert(later.begin() + static_cast<int64_t>(op->link), SIZE_MAX);
  const std::optional<Part> product = part_of(op->product, {inputs.begin(), split});
  std::optional<Pair> pair = pair_of(op->tail, later);
  if (!product || !pair || pair->shortcut || pair->first.gemm.c.rows != product->gemm.c.rows)
    return std::nullopt;
  const GemmProblem& made = product->gemm;
  const GemmProblem& reader = pair->first.gemm;
  if (op->link == 0 && !pair->second && !reader.epilogue.residual &&
      reader.a.columns == made.c.columns && reader.a.leading == made.c.leading) {
    return Pair{std::nullopt, *product, pair->first, op->keeps_product};
  }
  if (!reader.epilogue.residual || op->link != reader.epilogue.residual_input() ||
      reader.c.columns != made.c.columns || op->keeps_product || made.epilogue.residual ||
      product->has_relu()) {
    return std::nullopt;
  }
  pair->shortcut = product;
  return pair;
}

/// In the order that the kernel names. What is absent repeats another.
std::vector<TensorMap> maps_of(const Pair& pair, const Call& call) {
  const Part& first = pair.first;
  const Part& shortcut = pair.shortcut ? *pair.shortcut : first;
  const Part& second = pair.second ? *pair.second : first;
  const auto rows = [](size_t operand, const Matrices& m) { return TensorMap::of(operand, m, 16); };
  const auto weights = [](const Part& part) { return TensorMap::of(part.inputs[1], part.gemm.b); };
  const TensorMap middle = rows(call.inputs.size() + call.outputs.size() - 1, first.gemm.c);
  const TensorMap last = rows(call.inputs.size(), second.gemm.c);
  return {rows(first.inputs[0], first.gemm.a),
          rows(shortcut.inputs[0], shortcut.gemm.a),
          weights(first),
          weights(shortcut),
          weights(second),
          pair.reads_residual() ? rows(first.inputs.back(), first.gemm.c) : last,
          pair.keeps_middle ? middle : last,
          last};
}

Stage stage_of(const Pair& pair, const Call& call, int64_t stages, int cluster,
               const Target& target) {
  const Part& first = pair.first;
  const int64_t cluster_tiles = ceil_div(first.gemm.c.rows, kTileRows * cluster);
  const int64_t blocks =
      cluster * std::min<int64_t>(cluster_tiles, target.multiprocessors / cluster);
  const int64_t weight_bytes = stages * pair.stage_bytes();
  const int64_t slots =
      std::min((shared_bytes_for_data(target) - weight_bytes) / kSlotBytes, kMostSlots);
  const int64_t shared_bytes = weight_bytes + slots * kSlotBytes + kBarrierBytes;
  Code code;
  code.declare_constants("Shape",
                         {{"kRows", first.gemm.c.rows},
                          {"kDepth0", first.depth()},
                          {"kDepth1", pair.depth() - first.depth()},
                          {"kMiddleWidth", first.width()},
                          {"kLastWidth", pair.last_width()},
                          {"kRowMajorB0", first.gemm.b.row_major},
                          {"kRowMajorB1", pair.shortcut && pair.shortcut->gemm.b.row_major},
                          {"kRowMajorB2", pair.second && pair.second->gemm.b.row_major},
                          {"kHasResidual", pair.reads_residual()},
                          {"kMiddleRelu", first.has_relu()},
                          {"kLastRelu", pair.second && pair.second->has_relu()},
                          {"kKeepsMiddle", pair.keeps_middle},
                          {"kStages", stages},
                          {"kSlots", slots},
                          {"kCluster", cluster},
                          {"kBlocks", blocks},
                          {"kSharedBytes", shared_bytes}});
  code.line("netlap::product_pair::Block<{}, Shape>(maps.of, {}, {}, {}).run();",
            name_of(first.gemm.types.a), first.bias(),
            pair.shortcut ? pair.shortcut->bias() : "nullptr",
            pair.second ? pair.second->bias() : "nullptr");
  return {.name = "netlap_wgmma_product_pair",
          .body = code.text(),
          .blocks = blocks,
          .threads = kWarpSpecializedThreads,
          .includes = {"product_pair.cuh"},
          .declarations = mma_atom(first.gemm.types.a, 64),
          .shared_bytes = static_cast<int>(shared_bytes),
          .cluster = cluster,
          .blocks_per_multiprocessor = 1,
          .maps = maps_of(pair, call)};
}

}  // namespace

void offer_product_pair(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  if (!call.op.as<Chained>() || !target.features.wgmma) return;
  const Axes numbers = all_axes(std::ssize(call.inputs));
  const std::optional<Pair> pair = pair_of(call, {numbers.begin(), numbers.end()});
  if (!pair || pair->operand_registers() > kRegistersForOperands) return;
  const int64_t width = pair->first.width();
  const int64_t stages = std::min(
      width, (shared_bytes_for_data(target) - kFewestSlots * kSlotBytes) / pair->stage_bytes());
  if (stages < std::min<int64_t>(width, 2)) return;
  const auto offer = [&](const char* name, int cluster) {
    kernels.push_back({.name = name,
                       .stages = {stage_of(*pair, call, stages, cluster, target)},
                       .tensor_cores = true});
  };
  offer("wgmma-pair", 1);
  // Multicast saves traffic only if the weights are loaded again for each tile.
  if (stages < width) offer("wgmma-pair-cluster", 2);
}

}  // namespace netlap::cuda
