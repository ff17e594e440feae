#pragma once

#include "ops/launch/call.h"

namespace netlap {

/// Pointwise work and the product whose first operand it computes, as one launch: that operand is
/// never stored. A batch norm and ReLU before a convolution, and the scale of a squeeze-excite
/// block, are the usual prologues. Like Chained it is used only where timing shows a gain.
///
/// Its inputs are the product's, with the prologue's first in the place of that operand, and then
/// the prologue's others. Its outputs are the product's.
struct ChainedPrologue {
  static constexpr std::string_view kName = "ChainedPrologue";
  Call prologue;  ///< Fused, with one output and no reduction
  Call product;   ///< may be Chained

  TensorType infer(Types inputs) const { return product.op.infer(inputs).front(); }
  std::string attributes() const;
  Traits traits() const { return {.uses_tensor_cores = true, .tuned = true}; }
  double flops(Types /*inputs*/, Types /*outputs*/) const { return product.flops(); }

  /// Which input of the whole launch that input of the prologue is.
  size_t place_of(size_t input) const { return input == 0 ? 0 : product.inputs.size() - 1 + input; }

  Call call() const;
};

}  // namespace netlap
