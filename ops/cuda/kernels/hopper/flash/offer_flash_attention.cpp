// See flash_pipeline.cuh.
#include <algorithm>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/pipeline/mma_atom.h"
#include "ops/cuda/kernels/pipeline/sizes.h"
#include "ops/primitives/attention.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kRowBytes = 128;  // of a box
constexpr int64_t kLargestHead = 128;

/// One of the three kernels, and how it is run.
struct Pass {
  const char* function = nullptr;
  std::vector<size_t> resident;  ///< inputs of the call
  std::vector<size_t> streamed;
  int64_t sums = 0;  ///< the registers of a thread that accumulate its results
  /// The registers of a thread for four columns of a tile: two for each FP32 matrix that it holds
  /// (the scores, and in a gradient also their gradients), and one for the 16-bit weights.
  int64_t registers_of_four_columns = 0;
  int64_t consumers = 2;

  bool rows_are_keys() const { return resident[0] == 1; }
  int64_t block_rows() const { return 64 * consumers; }
};

struct Tiling {
  int64_t tile = 0;  ///< the columns that are streamed at once
  int64_t stage_bytes = 0;
  int64_t stages = 0;
  int64_t resident_stages = 0;
  int64_t shared_bytes = 0;
};

class Planner {
 public:
  Planner(const Call& call, const Attention& op, const Target& target)
      : call_(call), op_(op), target_(target), q_(call.inputs[0].shape), v_(call.inputs[2].shape) {}

  std::optional<OwnKernel> forward(std::string name, int64_t consumers) const {
    const std::optional<Stage> stage =
        stage_for({"forward", {0}, {1, 2}, 32 * boxes(2), 3, consumers},
                  output(0) + ", " + (op_.with_statistics ? output(1) : "{}"));
    if (!stage) return std::nullopt;
    return OwnKernel{.name = std::move(name), .stages = {*stage}, .tensor_cores = true};
  }

  std::optional<OwnKernel> backward(std::string name) const {
    const size_t y = op_.input_count();
    const size_t dy = y + 2;
    const std::optional<Stage> queries = stage_for(
        {"query_gradient", {0, dy, y}, {1, 2}, 32 * boxes(0), 5},
        input(y + 1) + ", " + output(0) + ", " + (has_bias_gradient() ? output(3) : "{}"));
    const std::optional<Stage> keys =
        stage_for({"key_gradients", {1, 2}, {0, dy}, 32 * (boxes(0) + boxes(2)), 5},
                  output(1) + ", " + output(2));
    if (!queries || !keys) return std::nullopt;
    return OwnKernel{.name = std::move(name),
                     .stages = {*queries, *keys},
                     .workspace_bytes = q_[0] * q_[1] * 2 * padded_queries() * size_of(DType::F32),
                     .tensor_cores = true};
  }

 private:
  bool has_bias_gradient() const { return call_.outputs.size() > 3; }
  /// Whether all queries have the same bias, as under a padding mask.
  bool shares_bias() const { return op_.biased && length(Attention::kBiasInput) == 1; }
  /// A swizzled box has at least 8 rows.
  int64_t bias_box_rows(const Pass& pass, int64_t tile) const {
    return shares_bias() ? 8 : (pass.rows_are_keys() ? tile : pass.block_rows());
  }
  int64_t boxes(size_t input) const { return ceil_div(call_.inputs[input].shape[3], 64); }
  int64_t length(size_t input) const { return call_.inputs[input].shape[2]; }
  /// The backward pass has blocks of 128 rows, and no tile reaches a whole block past the last.
  int64_t padded_queries() const { return round_up(q_[2], 128) + 128; }

  std::string input(size_t i) const {
    return strided_text(fmt::format("in{}", i), call_.inputs[i]);
  }
  std::string output(size_t i) const {
    return strided_text(fmt::format("out{}", i), call_.outputs[i]);
  }

  /// Nothing unless three stages fit: two that are being read, and one that is being loaded.
  std::optional<Tiling> fit(const Pass& pass, int64_t tile, int64_t resident_stages) const {
    constexpr int64_t kMostStages = 6;
    int64_t resident_bytes = 0;
    for (const size_t i : pass.resident) resident_bytes += boxes(i) * pass.block_rows() * kRowBytes;
    // Each consumer stages its results in one box.
    const int64_t fixed = resident_stages * resident_bytes + pass.consumers * kBoxBytes;
    int64_t bytes = (boxes(0) + boxes(2)) * tile * kRowBytes;
    if (op_.biased) {
      const int64_t keys = pass.rows_are_keys() ? pass.block_rows() : tile;
      bytes += ceil_div(keys, 64) * bias_box_rows(pass, tile) * kRowBytes;
    }
    if (pass.rows_are_keys()) bytes += 1024;  // the row terms, and the next stage's alignment
    const int64_t stages = std::min((shared_bytes_for_data(target_) - fixed) / bytes, kMostStages);
    if (stages < 3) return std::nullopt;
    return Tiling{tile, bytes, stages, resident_stages, fixed + stages * bytes + kBarrierBytes};
  }

  /// The tile that covers the columns with the least work, among those that fit.
  std::optional<Tiling> choose_tiling(const Pass& pass) const {
    /// Of a thread's 232 or 160, these are left for scores, weights and sums.
    const int64_t registers = pass.consumers == 2 ? 192 : 128;
    /// A tile's barriers and latencies cost about as much as this many more columns.
    constexpr int64_t kOverheadColumns = 24;
    /// Wider tiles gained at most 7% on an H200, and at 400 keys took a third longer.
    constexpr int64_t kWidestTile = 128;
    const int64_t most =
        std::min(4 * (registers - pass.sums) / pass.registers_of_four_columns, kWidestTile);
    // The bits of the dropout mask come in words of 32 keys.
    const int64_t step = op_.dropout && !pass.rows_are_keys() ? 32 : 16;
    const auto cost = [&](int64_t tile) {
      return ceil_div(length(pass.streamed[0]), tile) * (tile + kOverheadColumns);
    };
    // A second set of resident rows lets the next work be loaded early, unless it leaves no room.
    const int64_t resident_stages = fit(pass, 64, 2) ? 2 : 1;
    std::optional<Tiling> best;
    for (int64_t tile = step; tile <= most; tile += step) {
      const std::optional<Tiling> tiling = fit(pass, tile, resident_stages);
      if (tiling && (!best || cost(tile) < cost(best->tile))) best = tiling;
    }
    return best;
  }

  std::vector<TensorMap> maps_for(const Pass& pass, int64_t tile) const {
    std::vector<TensorMap> maps;
    const auto add = [&](size_t i, int64_t rows) {
      maps.push_back({i, call_.inputs[i], {1, 1, rows, 64}});
    };
    for (const size_t i : pass.resident) add(i, pass.block_rows());
    for (const size_t i : pass.streamed) add(i, tile);
    if (op_.biased) add(Attention::kBiasInput, bias_box_rows(pass, tile));
    return maps;
  }

  /// `arguments` follow the `Operands` in the call of the pass's function.
  std::optional<Stage> stage_for(const Pass& pass, const std::string& arguments) const {
    const std::optional<Tiling> tiling = choose_tiling(pass);
    if (!tiling) return std::nullopt;
    const DType dtype = call_.inputs[0].dtype;
    const Shape bias = op_.biased ? call_.inputs[Attention::kBiasInput].shape : Shape{1, 1};
    const int64_t blocks =
        std::min<int64_t>(q_[0] * q_[1] * ceil_div(length(pass.resident[0]), pass.block_rows()),
                          target_.multiprocessors);
    Code code;
    code.declare_constants("Shape", {{"kBatch", q_[0]},
                                     {"kHeads", q_[1]},
                                     {"kGroup", heads_in_group(call_)},
                                     {"kQueries", q_[2]},
                                     {"kKeys", v_[2]},
                                     {"kDepth", q_[3]},
                                     {"kValueDepth", v_[3]},
                                     {"kPaddedQueries", padded_queries()},
                                     {"kCausal", op_.causal},
                                     {"kBackwards", call_.op.as<Attention>() != nullptr},
                                     {"kDropout", op_.dropout},
                                     {"kBiased", op_.biased},
                                     {"kSharesBias", shares_bias()},
                                     {"kBiasBoxRows", bias_box_rows(pass, tiling->tile)},
                                     {"kBiasGradient", has_bias_gradient()},
                                     {"kBiasBatch", bias[0]},
                                     {"kBiasHeads", bias[1]},
                                     {"kRowsAreKeys", pass.rows_are_keys()},
                                     {"kResidentOperands", std::ssize(pass.resident)},
                                     {"kConsumers", pass.consumers},
                                     {"kTile", tiling->tile},
                                     {"kStages", tiling->stages},
                                     {"kStageBytes", tiling->stage_bytes},
                                     {"kResidentStages", tiling->resident_stages},
                                     {"kBlocks", blocks},
                                     {"kSharedBytes", tiling->shared_bytes}});
    code.line("netlap::flash::{}<{}, Shape>({{maps.of, {}, {}, {}, (float*)workspace}}, {});",
              pass.function, name_of(dtype), float_text(op_.scale), float_text(op_.kept_scale),
              op_.dropout ? input(op_.keep_input()) : "{}", arguments);
    return Stage{
        .name = fmt::format("netlap_flash_attention_{}", pass.function),
        .body = code.text(),
        .blocks = blocks,
        .threads = static_cast<int>(pass.consumers + 1) * kWarpgroupThreads,
        .includes = {call_.op.as<Attention>() ? "flash_forward.cuh" : "flash_backward.cuh"},
        .declarations =
            mma_atom(dtype, 64) + (tiling->tile == 64 ? "" : mma_atom(dtype, tiling->tile)),
        .shared_bytes = static_cast<int>(tiling->shared_bytes),
        .blocks_per_multiprocessor = 1,
        .maps = maps_for(pass, tiling->tile)};
  }

  const Call& call_;
  const Attention& op_;
  const Target& target_;
  const Shape& q_;
  const Shape& v_;
};

bool is_supported(const Call& call, const Attention& op) {
  const auto fits = [](const View& x) { return x.shape[3] % 8 == 0 && x.shape[3] <= kLargestHead; };
  const Shape& q = call.inputs[0].shape;
  const int64_t keys = call.inputs[1].shape[2];
  // The kernels skip the tiles above the diagonal, so they would leave that gradient unwritten.
  if (op.causal && call.outputs.size() > 3) return false;
  if (op.biased) {
    const View& bias = call.inputs[Attention::kBiasInput];
    if (bias.dtype != call.inputs[0].dtype || bias.shape[3] != keys || !has_aligned_rows(bias)) {
      return false;
    }
  }
  return is_16_bit_float(call.inputs[0].dtype) && fits(call.inputs[0]) && fits(call.inputs[2]) &&
         q[0] * q[1] * std::max(q[2], keys) <= 1 << 30;
}

}  // namespace

void offer_flash_attention(const Call& call, const Target& target,
                           std::vector<OwnKernel>& kernels) {
  const Attention* op = plain_attention_of(call);
  if (!op || !target.features.wgmma || !is_supported(call, *op)) return;
  const Planner planner(call, *op, target);
  const auto offer = [&](const std::optional<OwnKernel>& kernel) {
    if (kernel) kernels.push_back(*kernel);
  };
  if (call.op.as<AttentionGrad>()) {
    offer(planner.backward("wgmma-flash"));
    return;
  }
  offer(planner.forward("wgmma-flash", 2));
  if (call.inputs[0].shape[2] > 128) offer(planner.forward("wgmma-flash-192", 3));
}

}  // namespace netlap::cuda
