#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "ops/primitives/fused.h"
#include "runtime/execute/program.h"

namespace netlap {

/// A read of (a view of) a stored value.
struct Load {
  Value root;
  Operand operand;
  std::vector<Padding> padding;

  bool operator==(const Load&) const = default;
};

/// The steps of a fused kernel while it is being put together. No step is held twice.
struct Expression {
  std::vector<Step> steps;
  std::vector<Load> loads;  ///< `Step::operand` indexes these

  /// Each returns the step's number.
  int add(const Step& step);
  int add(const Load& load);

  /// Adds another's steps, and returns the number here of each. `resolve` may give a step to stand
  /// for a load.
  std::vector<int> merge(const Expression& other,
                         const std::function<std::optional<int>(const Load&)>& resolve = {});

  /// Drops what `results` do not need, and renumbers them.
  void prune(std::vector<int>& results);

  /// Applies a view op to every load. False, with the loads in no useful state, if one refuses it.
  bool look_through(const Op& view);

  /// Whether any step does more than load and convert.
  bool computes() const;
  int64_t loaded_bytes() const;
};

}  // namespace netlap
