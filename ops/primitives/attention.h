#pragma once

#include "ops/primitives/op.h"

namespace netlap {

// Only a GPU library has kernels for these two. Where it offers none, `expand_attention` spells
// them out.

/// (q [B, H, Q, D], k [B, H, K, D], v [B, H, K, E], bias) to [B, H, Q, E]:
/// `softmax(scale * q k' + bias) v`. A row whose scores are all -inf gives zeros.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  double scale = 1;
  bool causal = false;  ///< query i sees keys 0 to i only
  /// There is a bias, of q's type and rank 4, that broadcasts to [B, H, Q, K].
  bool biased = false;
  /// A second output, `widened(q.dtype)` [B, H, Q, 1], holds each row's log-sum-exp.
  bool with_statistics = false;

  size_t input_count() const { return biased ? 4 : 3; }

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Multiplies; }
  Traits traits() const { return {.uses_tensor_cores = true, .tuned = true}; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

/// (the inputs of `attention`, y, statistics, dy) to (dq, dk, dv).
struct AttentionGrad {
  static constexpr std::string_view kName = "AttentionGrad";
  Attention attention;
  /// A fourth output is the gradient of the bias, broadcast to [B, H, Q, K].
  bool with_bias_gradient = false;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Traits traits() const { return {.uses_tensor_cores = true}; }
  double flops(Types inputs, Types outputs) const;
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

}  // namespace netlap
