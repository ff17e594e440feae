#include "graph/ir/rewrite.h"

#include <algorithm>

#include "graph/ir/leaves.h"
#include "runtime/base/text.h"

namespace netlap {

/// One walk of a rule over a graph.
class Rewriting {
 public:
  explicit Rewriting(const Graph& old) : old_(old), old_uses_(count_uses(old)) {}

  /// True if the rule replaced the node.
  bool visit(int index, const Rule& rule) {
    Node node = old_.nodes[index];
    node.inputs = moved_.at(node.inputs);
    b_.set_origin(node.origin);
    const std::optional<Values> replacement = rule(b_, node);
    if (replacement && b_.graph().types(*replacement) != node.types) {
      throw Error(fmt::format("a rewrite changed the type of {}", node.origin.label()));
    }
    if (!replacement) b_.set_origin(node.origin);
    const Values results = replacement ? *replacement : b_.emit_all(node.op, node.inputs);
    for (int i = 0; i < std::ssize(results); ++i) {
      moved_[{index, i}] = results[i];
      b_.uses_[results[i]] += old_uses_.at(Value{index, i});
    }
    if (results.size() == 1) {
      // A node that turns out to be its own operand no longer reads it.
      b_.uses_[results[0]] -= static_cast<int>(std::ranges::count(node.inputs, results[0]));
    }
    return replacement.has_value();
  }

  Graph finish() && {
    for (const auto& [name, value] : old_.outputs) b_.output(name, moved_.at(value));
    for (const auto& [variable, value] : old_.updates) {
      b_.update(moved_.at(variable), moved_.at(value));
    }
    return std::move(b_).finish();
  }

 private:
  const Graph& old_;
  ValueMap<int> old_uses_;
  ValueMap<Value> moved_;
  Rewriter b_;
};

bool rewrite(Graph& graph, const Rule& rule) {
  Rewriting rewriting(graph);
  bool changed = false;
  for (int i = 0; i < graph.size(); ++i) changed |= rewriting.visit(i, rule);
  graph = std::move(rewriting).finish();
  return changed;
}

}  // namespace netlap
