#pragma once

#include "ops/launch/call.h"

namespace netlap {

/// A product and the call that reads its result, as one launch: the result goes from the
/// tensor cores through the second without a trip to memory. Batch statistics of a convolution, the
/// ReLU mask and batch-norm sums after a data gradient, pooling, and another product are the usual
/// tails. The tail may be a chain itself.
///
/// Its inputs are the product's, then the tail's but for `link`. Its outputs are the tail's. Like
/// Fused it is never a node of a graph, and it is used only where timing shows a gain.
struct Chained {
  static constexpr std::string_view kName = "Chained";
  Call product;
  Call tail;
  size_t link = 0;  ///< the tail's input that is the product's result
  /// The product's result is one more output, for later readers. A Fused tail stores it itself.
  bool keeps_product = false;

  TensorType infer(Types inputs) const { return tail.op.infer(inputs).front(); }
  std::string attributes() const;
  Traits traits() const { return {.uses_tensor_cores = true, .tuned = true}; }
  double flops(Types inputs, Types outputs) const;

  Call call() const;
};

}  // namespace netlap
