#pragma once

#include "graph/ir/builder.h"
#include "ops/launch/call.h"
#include "ops/primitives/attention.h"

namespace netlap {

// Any attention in terms of the plain form that fused kernels take. Those add a 16-bit bias, and
// keep one FP32 log-sum-exp a row, which cannot hold both -1e9 and the logarithm. So:
//
// - Each row of the bias is shifted to peak at zero, which a softmax does not notice.
// - A hidden row, whose bias absorbs or replaces all scores that count, gets a query of zeros.
//   HiddenRowsGrad then completes its gradients.
// - Under a mask, a key that is not finite becomes zeros, and the queries that see it become NaN.
// - Dropout's choices are packed into bits, one for each weight.
// - In inference, keys and values whose heads are repeated are taken from before that.
// - A 16-bit head is padded with zeros to a multiple of 8 elements.
//
// Layers share the work on their bias. The rest is left out where the graph shows that it cannot
// matter, as with a bias that is either 0 or -inf.

enum class BiasRows : uint8_t {
  /// Each starts on 16 bytes, as our kernels need, and one serves all queries under a padding mask.
  Aligned,
  Dense,  ///< for cuDNN, if the length is no multiple of that
};

/// The call that the fused kernel would get, given the types of the node's inputs. The operands are
/// dense, since their strides do not decide whether there is a kernel.
Call fused_call(const Attention& op, Types inputs, BiasRows rows);
Call fused_call(const AttentionGrad& op, Types inputs, BiasRows rows);

Values fused_forward(Builder& b, const Attention& op, const Values& inputs, BiasRows rows);
/// The output and statistics among the inputs must be those of `fused_forward`.
Values fused_backward(Builder& b, const AttentionGrad& op, const Values& inputs, BiasRows rows);

/// `scores` [B, H, Q, K], with -inf where the key comes after the query.
Value without_future(Builder& b, Value scores);

}  // namespace netlap
