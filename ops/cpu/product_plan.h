#pragma once

#include <optional>
#include <vector>

#include "ops/cpu/product.h"
#include "ops/launch/call.h"
#include "ops/primitives/epilogue.h"

namespace netlap::cpu {

/// A copy of an input with zeros around it, so that no window needs a bounds check.
struct PaddedInput {
  size_t input = 0;
  View source;
  View padded;   ///< dense and channels-last
  Shape before;  ///< on each spatial axis
};

/// Makes that copy, on the thread pool.
template <class T>
void copy_padded(const PaddedInput& padding, const T* from, T* to);

/// A convolution or matrix product as plain products of its first two inputs.
struct ProductPlan {
  std::vector<Product> products;
  size_t b_input = 1;  ///< a is the other one
  std::optional<PaddedInput> padding;
  Epilogue epilogue;
  bool by_channel = false;   ///< the products suit `channel_multiplier`
  bool keep_b_whole = true;  ///< false if b, packed, would be much larger than its input
  bool leaves_gaps = false;  ///< no product writes some of the result, which is zero there
};

/// Nothing if the call is no such op, or has sizes or strides that only the plain engine takes.
std::optional<ProductPlan> plan_products(const Call& call);

}  // namespace netlap::cpu
