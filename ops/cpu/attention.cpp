// Attention for a block of queries at a time, so that its scores stay in the second-level cache
// between the two products and the softmax. Spelled out, they would go to memory and back twice.
#include "ops/primitives/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/cpu/offers.h"
#include "ops/cpu/product.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kBlockScores = 64 * 1024;
/// Fewer queries would not repay the packing of the keys and values.
constexpr int64_t kLeastQueries = 4 * kTileRows;
constexpr int64_t kMostQueries = 16 * kTileRows;
/// A head with fewer scores stays in the cache when it is spelled out too.
constexpr int64_t kLeastScores = 128 * 128;

Walk axis_of(const View& view, int axis) { return {view.shape[axis], view.strides[axis]}; }

/// The two products for a block with so many queries.
struct BlockProducts {
  std::unique_ptr<Multiplier<float>> scores;
  std::unique_ptr<Multiplier<float>> results;

  BlockProducts(const Call& call, int64_t queries, int64_t row_stride, const InstructionSet& set) {
    const View& q = call.inputs[0];
    const View& k = call.inputs[1];
    const View& v = call.inputs[2];
    const View& y = call.outputs[0];
    const Matrix weights{{}, {queries, row_stride}, {k.shape[2], 1}};
    scores = blocked_multiplier<float>(
        {{{}, {queries, q.strides[2]}, axis_of(q, 3)}, {{}, axis_of(k, 3), axis_of(k, 2)}, weights},
        set.f32);
    results = blocked_multiplier<float>(
        {weights, {{}, axis_of(v, 2), axis_of(v, 3)}, {{}, {queries, y.strides[2]}, axis_of(y, 3)}},
        set.f32);
  }
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Call& call, const InstructionSet& set)
      : call_(call),
        op_(*call.op.as<Attention>()),
        set_(set),
        heads_(call.inputs[0].shape[0] * call.inputs[0].shape[1]),
        queries_(call.inputs[0].shape[2]),
        keys_(call.inputs[1].shape[2]),
        // An odd number of cache lines, so that the rows fall into different cache sets.
        row_stride_(round_up(keys_, 32) + 16),
        block_(
            std::clamp(kBlockScores / keys_ / kTileRows * kTileRows, kLeastQueries, kMostQueries)),
        whole_(call, block_, row_stride_, set),
        last_(call, (queries_ - 1) % block_ + 1, row_stride_, set) {}

  int64_t workspace_bytes() const override {
    return heads_ * packed_size() * int64_t{sizeof(float)};
  }

  void launch(const KernelArgs& args) override {
    parallel_for(heads_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) {
        whole_.scores->pack(input(args, 1, head, 0), packed_keys(args, head));
        whole_.results->pack(input(args, 2, head, 0), packed_values(args, head));
      }
    });
    const int64_t blocks = ceil_div(queries_, block_);
    parallel_for(heads_ * blocks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        run_block(args, i / blocks, Range{0, queries_}.part(i % blocks * block_, block_));
      }
    });
  }

 private:
  int64_t packed_size() const {
    return whole_.scores->packed_size() + whole_.results->packed_size();
  }
  float* packed_keys(const KernelArgs& args, int64_t head) const {
    return static_cast<float*>(args.workspace) + head * packed_size();
  }
  float* packed_values(const KernelArgs& args, int64_t head) const {
    return packed_keys(args, head) + whole_.scores->packed_size();
  }

  /// `head` counts through the batch too.
  int64_t offset_in(const View& view, int64_t head, int64_t row) const {
    const int64_t heads = call_.inputs[0].shape[1];
    const int64_t own_head = head % heads / (heads / view.shape[1]);
    return head / heads * view.strides[0] + own_head * view.strides[1] + row * view.strides[2];
  }
  const float* input(const KernelArgs& args, size_t index, int64_t head, int64_t row) const {
    return static_cast<const float*>(args.inputs[index]) +
           offset_in(call_.inputs[index], head, row);
  }

  void run_block(const KernelArgs& args, int64_t head, Range queries) const {
    thread_local std::vector<float> scores;
    scores.resize(std::max<size_t>(scores.size(), block_ * row_stride_));
    const BlockProducts& products = queries.count == block_ ? whole_ : last_;
    products.scores->run({.a = input(args, 0, head, queries.first),
                          .packed_b = packed_keys(args, head),
                          .c = scores.data()});
    std::array<float, kMostQueries> totals{};
    for (int64_t i = 0; i < queries.count; ++i) {
      const int64_t query = queries.first + i;
      float* const row = scores.data() + i * row_stride_;
      const int64_t seen = op_.causal ? std::min(query + 1, keys_) : keys_;
      totals[i] = set_.exponentiate(row, seen, static_cast<float>(op_.scale));
      std::fill(row + seen, row + keys_, 0.F);
    }
    const View& y = call_.outputs[0];
    float* const results = static_cast<float*>(args.outputs[0]) + offset_in(y, head, queries.first);
    products.results->run(
        {.a = scores.data(), .packed_b = packed_values(args, head), .c = results});
    for (int64_t i = 0; i < queries.count; ++i) {
      // The peak alone adds 1, so this only lifts the total of a row in which all is -inf.
      const float factor = 1 / std::max(totals[i], 1.F);
      for (int64_t j = 0; j < y.shape[3]; ++j)
        results[i * y.strides[2] + j * y.strides[3]] *= factor;
    }
  }

  Call call_;
  Attention op_;
  const InstructionSet& set_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  int64_t row_stride_;
  int64_t block_;
  BlockProducts whole_;
  BlockProducts last_;
};

}  // namespace

void offer_attention(const Call& call, std::vector<Engine>& engines) {
  const auto* op = call.op.as<Attention>();
  if (!op || !plain_attention_of(call) || op->dropout || op->with_statistics ||
      call.inputs[0].dtype != DType::F32)
    return;
  // A fused kernel gets its bias shifted to peak at zero. In FP32 it shows that the scores are then
  // not rounded as the model rounds them beside a bias of -10000.
  if (op->biased) return;
  const int64_t queries = call.inputs[0].shape[2];
  const int64_t keys = call.inputs[1].shape[2];
  if (queries < kLeastQueries || queries * keys < kLeastScores) return;
  for (const InstructionSet* set : instruction_sets()) {
    engines.push_back({std::string("blocked-") + set->name,
                       [call, set] { return std::make_shared<AttentionKernel>(call, *set); }});
  }
}

}  // namespace netlap::cpu
