#pragma once

#include <functional>
#include <optional>

#include "graph/ir/builder.h"

namespace netlap {

/// The Builder that a rule adds its replacement to.
class Rewriter : public Builder {
 public:
  /// How often the old graph uses what this value of the new graph stands for.
  int uses(Value value) const { return uses_.at(value); }

  /// The node that makes `value`, if it is a P and nothing else reads it, so that a rule may
  /// take over its work.
  template <class P>
  const Node* sole_producer(Value value) const {
    return uses(value) <= 1 && producer(value).as<P>() ? &producer(value) : nullptr;
  }

  /// Puts a node's origin before that of the node being replaced, for what is added from now on.
  void absorb(const Node& node) { set_origin(node.origin.merged(origin())); }

 private:
  friend class Rewriting;
  ValueMap<int> uses_;
};

/// Gets a node whose inputs are values of the new graph already. It returns values of the same
/// types to stand for the node's results, or nothing to keep the node. A rule looks first and
/// builds second, so declining leaves the graph untouched.
using Rule = std::function<std::optional<Values>(Rewriter&, const Node&)>;

/// Builds the graph anew, offering each node in turn to `rule`. True if it replaced any.
bool rewrite(Graph& graph, const Rule& rule);

}  // namespace netlap
