#include "graph/passes/share_concats.h"

#include <algorithm>
#include <map>

#include "graph/ir/rewrite.h"
#include "ops/primitives/movement.h"

namespace netlap {

bool share_concats(Graph& graph) {
  struct Earlier {
    Values parts;
    Value result;
  };
  // The last Concat with each axis and first part.
  std::map<std::pair<int64_t, Value>, Earlier> latest;
  return graph.count<Concat>() > 1 &&
         rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
           const auto* op = node.as<Concat>();
           if (!op) return std::nullopt;
           Earlier& earlier = latest[{op->axis, node.input(0)}];
           const auto [known, added] = std::ranges::mismatch(earlier.parts, node.inputs);
           const bool extends = earlier.result && known == earlier.parts.end();
           Values parts = {earlier.result};
           parts.insert(parts.end(), added, node.inputs.end());
           earlier = {node.inputs, b.concat(extends ? parts : node.inputs, op->axis)};
           return extends ? std::optional(Values{earlier.result}) : std::nullopt;
         });
}

}  // namespace netlap
