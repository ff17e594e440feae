#pragma once

#include <optional>
#include <vector>

#include "graph/ir/builder.h"

namespace netlap {

/// What a gradient rule knows about one forward node.
struct Backward {
  Builder& b;
  const Node& node;
  Values results;
  /// Of the results; null where nothing depends on one. An Add, Cast or Norm may get it widened.
  Values gradients;
  std::vector<bool> wanted;  ///< for each input

  Value x(size_t input = 0) const { return node.input(input); }
  Value y() const { return results[0]; }
  /// Zeros if nothing depends on that result.
  Value dy(size_t result = 0) const {
    return gradients[result] ? gradients[result] : b.full(node.types[result], 0);
  }
};

/// Returns the gradients of the inputs, in order. Those that are zero or not wanted may be null, or
/// missing from the end. A rule may leave a gradient widened, or broadcast to a larger shape: the
/// caller sums and casts it. It returns nothing if the op is not its own or has no gradient.
using GradientRule = std::optional<Values> (*)(const Backward&);

std::optional<Values> pointwise_gradients(const Backward& at);
std::optional<Values> movement_gradients(const Backward& at);
std::optional<Values> reduction_gradients(const Backward& at);
std::optional<Values> product_gradients(const Backward& at);
std::optional<Values> sequence_gradients(const Backward& at);

/// The form of `op` whose further results hold what its gradient needs; nothing if it needs none.
std::optional<Op> with_saved_results(const Op& op);
/// All results of that form of the node.
Values saved_results(const Backward& at);

/// `dy` where `x` is positive, and else zero.
Value where_positive(Builder& b, Value x, Value dy);
/// `x` backwards along an axis.
Value flipped(Builder& b, Value x, int64_t axis);

}  // namespace netlap
