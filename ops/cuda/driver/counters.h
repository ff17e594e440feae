#pragma once

#include <vector>

#include "ops/cuda/driver/context.h"

namespace netlap::cuda {

/// Many of the libraries' kernels hand out tiles through a counter in a tiny workspace, which a
/// memset before each launch clears. In a graph that puts some 5 us between one kernel and the
/// next. With memory of their own for all the counters, one memset at the start of the step does
/// instead.
class Counters {
 public:
  /// Points the launches with tiny workspaces at this object's memory.
  Counters(Context& context, std::vector<BoundLaunch>& launches);

  /// Whether `first`, the first of a launch's several nodes, only clears that launch's counter.
  bool is_cleared_by(CUgraphNode first, const BoundLaunch& launch) const;

  /// Replaces such nodes by one new node, on which all others depend.
  void clear_at_start(CUgraph graph, const std::vector<CUgraphNode>& memsets) const;

 private:
  Memory memory_;
  int64_t bytes_ = 0;
};

}  // namespace netlap::cuda
