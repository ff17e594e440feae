#pragma once

#include "graph/ir/builder.h"

namespace netlap {

/// Vocabularies seldom are a multiple of 8 long. The rows of their 16-bit logits are then not
/// aligned, so the product that makes them, the softmax and both gradients each run slowly or on a
/// padded copy. This makes that product again, with further classes that get no probability, and so
/// copies only its weights. It gives `logits` itself unless they are the result of such a product.
Value with_padded_classes(Builder& b, Value logits);

}  // namespace netlap
