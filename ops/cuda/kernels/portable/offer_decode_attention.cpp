// See decode_attention.cuh.
#include <algorithm>
#include <bit>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/attention.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kWidth = 8;
/// Keys whose loads a team has in flight together.
constexpr int64_t kBatch = 4;
constexpr int64_t kMostThreads = 512;
constexpr int64_t kMostSplits = 16;

bool suits(const Attention& op, const Call& call) {
  /// Each query reads the keys and values again.
  constexpr int64_t kMostQueries = 2;
  constexpr int64_t kLargest = 1 << 24;
  const auto fits = [](const View& x) {
    return has_aligned_rows(x) && x.shape[3] % kWidth == 0 && x.shape[3] <= 32 * kWidth &&
           x.count() > 0 && x.shape[0] * x.shape[1] <= kLargest && x.shape[2] <= kLargest;
  };
  return !op.causal && !op.dropout && !op.with_statistics &&
         is_16_bit_float(call.inputs[0].dtype) && call.inputs[0].shape[2] <= kMostQueries &&
         std::ranges::all_of(std::span(call.inputs).first(3), fits) && fits(call.outputs[0]);
}

/// The threads that share a key.
int64_t team_size(const Call& call) {
  const int64_t size = std::max(call.inputs[0].shape[3], call.inputs[2].shape[3]);
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(size / kWidth));
}

int64_t query_count(const Call& call) { return call.inputs[0].count() / call.inputs[0].shape[3]; }

OwnKernel decode_attention(std::string name, const Attention& op, const Call& call,
                           int64_t most_splits, const Target& target) {
  const std::vector<View>& in = call.inputs;
  const int64_t keys = in[1].shape[2];
  const int64_t team = team_size(call);
  const int64_t keys_of_split = ceil_div(keys, most_splits);
  const int64_t splits = ceil_div(keys, keys_of_split);
  const int64_t threads =
      std::min(round_up(ceil_div(keys_of_split, kBatch) * team, 32), kMostThreads);
  const int64_t bytes = in[1].type().bytes() + in[2].type().bytes();
  Code code;
  code.declare_constants("Shape", {{"kHeads", in[0].shape[1]},
                                   {"kGroup", heads_in_group(call)},
                                   {"kQueries", in[0].shape[2]},
                                   {"kKeys", keys},
                                   {"kKeySize", in[1].shape[3]},
                                   {"kValueSize", in[2].shape[3]},
                                   {"kBiased", op.biased},
                                   {"kTeam", team},
                                   {"kThreads", threads},
                                   {"kBatch", kBatch},
                                   {"kSplits", splits},
                                   {"kKeysOfSplit", keys_of_split},
                                   {"kPrefetches", bytes <= target.cache_bytes / 4}});
  std::string bias = "{}";
  if (op.biased) {
    View view = in[Attention::kBiasInput];
    for (size_t axis = 0; axis < 4; ++axis) view.strides[axis] *= view.shape[axis] > 1 ? 1 : 0;
    bias = strided_text("in3", view);
  }
  code.line("using Kernel = netlap::DecodeAttention<{}, Shape>;", name_of(in[0].dtype));
  code.line("const Kernel kernel{{{}, {}, {}, {}, {}, (Kernel::Partial*)workspace, {}}};",
            strided_text("in0", in[0]), strided_text("in1", in[1]), strided_text("in2", in[2]),
            bias, strided_text("out0", call.outputs[0]), float_text(op.scale));
  const auto stage = [&](const char* function, int64_t blocks, int64_t block_threads) {
    return Stage{.name = fmt::format("netlap_decode_{}", function),
                 .body = fmt::format("{}kernel.{}();\n", code.text(), function),
                 .blocks = blocks,
                 .threads = static_cast<int>(block_threads),
                 .includes = {"decode_attention.cuh"},
                 .blocks_per_multiprocessor = 1,
                 .awaits_in_body = true};
  };
  const int64_t queries = query_count(call);
  OwnKernel kernel{std::move(name), {stage("attend", queries * splits, threads)}};
  if (splits > 1) {
    kernel.stages.push_back(stage("combine", queries, team));
    kernel.workspace_bytes = queries * splits * (team * kWidth + 4) * size_of(DType::F32);
  }
  return kernel;
}

}  // namespace

void offer_decode_attention(const Call& call, const Target& target,
                            std::vector<OwnKernel>& kernels) {
  const Attention* op = call.op.as<Attention>() ? plain_attention_of(call) : nullptr;
  if (!op || !suits(*op, call)) return;
  constexpr int64_t kFewestKeysOfSplit = 64;
  const int64_t keys = call.inputs[1].shape[2];
  const int64_t splits = std::min(
      {target.multiprocessors / query_count(call), keys / kFewestKeysOfSplit, kMostSplits});
  kernels.push_back(decode_attention("decode", *op, call, 1, target));
  if (splits < 2) return;
  // A second kernel costs about as much as one more batch of loads.
  const bool is_long = keys * team_size(call) > 2 * kMostThreads * kBatch;
  kernels.insert(kernels.end() - (is_long ? 1 : 0),
                 decode_attention("decode-split", *op, call, splits, target));
}

}  // namespace netlap::cuda
