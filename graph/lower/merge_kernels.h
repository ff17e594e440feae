#pragma once

#include <optional>
#include <vector>

#include "graph/lower/inline_pointwise.h"

namespace netlap {

struct Store {
  Value root;
  Operand operand;
  int step = 0;
};

/// The work of one launch: a node that is not fusible, or a fused kernel.
struct Task {
  std::optional<int> node;
  Shape shape;
  Axes axes;  ///< the reduced ones
  Expression expression;
  std::vector<Store> stores;
  Origin origin;
};

/// The second half of fusion: joins the kernels of stored results that walk the same domain, where
/// one reads what the other writes or both read the same data. Results that then stay inside one
/// kernel are not stored after all. The tasks come in a valid order.
std::vector<Task> merge_kernels(const LaidOut& laid, Inlined inlined);

}  // namespace netlap
