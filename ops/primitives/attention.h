#pragma once

#include "ops/primitives/op.h"
#include "ops/primitives/trial_inputs.h"

namespace netlap {

struct Call;

// Fused kernels take a plain form of attention: safe, without a mask, with a bias of q's type in
// which each row's largest entry is near zero, and with dropout's choices packed into bits.
// `expand_attention` reduces each node to that form, or else spells it out.

/// (q [B, H, Q, D], k [B, H, K, D], v [B, H, K, E], bias, mask, keep) to [B, H, Q, E]:
/// `dropout(softmax(where(mask, 0, scale * q k') + bias)) v`.
///
/// A fused forward kernel also takes keys and values with fewer heads, each of which serves a group
/// of adjacent query heads.
///
/// The bias is added in `widened(q.dtype)`. One as large as -1e9 therefore absorbs the scores, and
/// a row that has nothing else gives its keys equal weights, as it does in PyTorch.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  static constexpr size_t kBiasInput = 3;
  static constexpr size_t kMaskInput = 4;

  double scale = 1;
  bool causal = false;  ///< query i sees keys 0 to i only
  /// There is a bias of rank 4 that broadcasts to [B, H, Q, K], in q's type or the widened one.
  bool biased = false;
  /// A second output, `widened(q.dtype)` [B, H, Q, 1], which only AttentionGrad can read. A fused
  /// kernel keeps each row's log-sum-exp there.
  bool with_statistics = false;
  /// A boolean mask that broadcasts likewise follows the bias. Where it is true the bias takes the
  /// score's place, as with `masked_fill`, so neither a NaN nor a gradient gets through.
  bool masked = false;
  /// A row whose scores are all -inf gives zeros, as with PyTorch's safe softmax, instead of NaN.
  bool safe = true;
  /// The last input says which weights are kept, and multiplied by `kept_scale`. It is a boolean
  /// [B, H, Q, K], or i32 with the bits of 32 keys in each element, the first in the lowest.
  bool dropout = false;
  double kept_scale = 1;

  size_t input_count() const { return keep_input() + (dropout ? 1 : 0); }
  size_t keep_input() const { return 3 + (biased ? 1 : 0) + (masked ? 1 : 0); }

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return {.uses_tensor_cores = true, .tuned = true}; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
  TrialInputs trial_inputs(Types inputs) const;
};

/// (the inputs of `attention`, y, statistics, dy) to (dq, dk, dv).
struct AttentionGrad {
  static constexpr std::string_view kName = "AttentionGrad";
  Attention attention;
  /// A fourth output is the gradient of the bias, broadcast to [B, H, Q, K].
  bool with_bias_gradient = false;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Traits traits() const {
    return {.uses_tensor_cores = true, .tuned = true, .writes_strided_rows = true};
  }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
  TrialInputs trial_inputs(Types inputs) const;
};

/// Completes dq or dk of a fused AttentionGrad for the hidden rows: those whose weights come from
/// the bias alone, because it absorbs or replaces the scores. A fused kernel gets zeros as their
/// queries, which gives the right weights. But the gradient of a score that was merely absorbed
/// still flows to the key, in proportion to the true query, and that of a masked score is zero.
///
/// Inputs: those of a biased AttentionGrad, with the true q; a boolean that broadcasts to
/// [B, H, Q, 1] and marks the hidden rows; the gradient to complete; and the mask if `masked`.
/// Without hidden rows the kernel does nothing.
struct HiddenRowsGrad {
  static constexpr std::string_view kName = "HiddenRowsGrad";

  Attention attention;  ///< in the plain form
  bool of_keys = true;  ///< adds the hidden rows' share to dk; else replaces those rows of dq
  bool masked = false;

  size_t rows_input() const { return attention.input_count() + 3; }
  size_t gradient_input() const { return rows_input() + 1; }
  size_t mask_input() const { return rows_input() + 2; }

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Traits traits() const { return {.aliased_input = gradient_input()}; }
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// The attention that a call of Attention or AttentionGrad is about, if it is in the plain form.
/// Otherwise null.
const Attention* plain_attention_of(const Call& call);

/// How many query heads of such a call share each head of the keys and values.
int64_t heads_in_group(const Call& call);

/// Whether each row of a tensor of rank 4 can be read in 16-byte pieces.
bool has_aligned_rows(const View& view);

}  // namespace netlap
