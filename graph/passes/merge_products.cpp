#include "graph/passes/merge_products.h"

#include <map>

#include "graph/ir/rewrite.h"
#include "ops/primitives/matmul.h"

namespace netlap {
namespace {

/// All results of a merged product are alive at once, so there must not be too many.
constexpr size_t kMostSiblings = 4;
/// Slices must start on 16 bytes, or their readers would copy them.
constexpr int64_t kWidthMultiple = 8;

bool can_merge(const Builder& b, const Node& node) {
  const auto* op = node.as<MatMul>();
  return op && !op->epilogue.residual && !op->epilogue.activation &&
         is_float(node.types[0].dtype) && b.rank(node.input(1)) == 2 &&
         node.types[0].shape.back() % kWidthMultiple == 0 && b.is_constant(node.input(1)) &&
         b.is_constant(node.inputs.back());
}

class Merger {
 public:
  explicit Merger(const Graph& graph) : old_(graph) {
    std::map<Value, int> open;  // the group that a further reader of the value would join
    for (int i = 0; i < graph.size(); ++i) {
      if (!can_merge(old_, graph.nodes[i])) continue;
      const auto [entry, added] = open.emplace(graph.nodes[i].input(0), i);
      if (!added && groups_[entry->second].size() == kMostSiblings) entry->second = i;
      groups_[entry->second].push_back(i);
    }
    std::erase_if(groups_, [](const auto& group) { return group.second.size() < 2; });
  }

  bool has_work() const { return !groups_.empty(); }

  /// Must see every node, in order.
  std::optional<Values> visit(Rewriter& b, const Node& node) {
    const int index = next_++;
    if (const auto group = groups_.find(index); group != groups_.end()) {
      merge(b, node.input(0), group->second);
    }
    const auto found = slices_.find(index);
    return found != slices_.end() ? std::optional(Values{found->second}) : std::nullopt;
  }

 private:
  void merge(Rewriter& b, Value x, const std::vector<int>& group) {
    Values weights;
    Values biases;
    bool biased = false;
    for (const int index : group) {
      const Node& node = old_.graph().nodes[index];
      const bool has_bias = node.as<MatMul>()->epilogue.bias;
      b.set_origin(b.origin().merged(node.origin));
      weights.push_back(b.constant(*old_.constant_value(node.input(1))));
      biases.push_back(has_bias ? b.constant(*old_.constant_value(node.inputs.back()))
                                : b.full({b.dtype(x), {node.types[0].shape.back()}}, 0));
      biased |= has_bias;
    }
    Values inputs = {x, b.concat(weights, 1)};
    if (biased) inputs.push_back(b.concat(biases, 0));
    const Value all = b.emit(MatMul{{.bias = biased}}, inputs);
    int64_t start = 0;
    for (size_t i = 0; i < group.size(); ++i) {
      const int64_t width = b.shape(weights[i])[1];
      slices_[group[i]] = b.slice(all, b.rank(all) - 1, start, width);
      start += width;
    }
  }

  Builder old_;
  std::map<int, std::vector<int>> groups_;  ///< nodes of the old graph, by the first of each group
  std::map<int, Value> slices_;
  int next_ = 0;
};

}  // namespace

bool merge_products(Graph& graph) {
  Merger merger(graph);
  return merger.has_work() &&
         rewrite(graph, [&](Rewriter& b, const Node& node) { return merger.visit(b, node); });
}

}  // namespace netlap
