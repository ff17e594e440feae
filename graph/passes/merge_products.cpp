#include "graph/passes/merge_products.h"

#include <map>

#include "graph/ir/leaves.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// All results of a merged product are alive at once, so there must not be too many.
constexpr size_t kMostSiblings = 4;
/// Slices must start on 16 bytes, or their readers would copy them.
constexpr int64_t kWidthMultiple = 8;

bool is_weight(const Builder& b, Value value, MergedWeights kind) {
  if (kind == MergedWeights::Constants) return b.is_constant(value);
  const Node& node = b.producer(value);
  return node.op.is_view() ? is_weight(b, node.input(0), kind) : node.as<Variable>() != nullptr;
}

bool can_merge(const Builder& b, const Node& node, MergedWeights kind) {
  const auto* op = node.as<MatMul>();
  const DType dtype = node.types[0].dtype;
  return op && !op->wide && !op->epilogue.residual && !op->epilogue.activation &&
         (is_float(dtype) || op->epilogue.scaled_to) && b.rank(node.input(1)) == 2 &&
         node.types[0].shape.back() % (size_of(dtype) == 1 ? 16 : kWidthMultiple) == 0 &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](Value input) { return is_weight(b, input, kind); });
}

/// Variables that are stored transposed stay so, which makes each one a run of the joined matrix,
/// and of its gradient.
Value side_by_side(Builder& b, Values weights) {
  if (!b.producer(weights[0]).as<Transpose>()) return b.concat(weights, 1);
  for (Value& weight : weights) weight = b.swap_axes(weight, 0, 1);
  return b.swap_axes(b.concat(weights, 0), 0, 1);
}

class Merger {
 public:
  Merger(const Graph& graph, MergedWeights kind) : old_(graph) {
    // The group that a further reader of the value, with that result type, would join.
    std::map<std::pair<Value, DType>, int> open;
    for (int i = 0; i < graph.size(); ++i) {
      if (!can_merge(old_, graph.nodes[i], kind)) continue;
      const auto [entry, added] =
          open.emplace(std::pair(graph.nodes[i].input(0), graph.nodes[i].types[0].dtype), i);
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
  /// A later sibling's weight is not in the new graph yet.
  Value copy_of(Builder& b, Value weight) const {
    if (old_.is_constant(weight)) return b.constant(*old_.constant_value(weight));
    const Node& node = old_.producer(weight);
    return b.emit(node.op, node.inputs.empty() ? Values() : Values{copy_of(b, node.input(0))});
  }

  void merge(Rewriter& b, Value x, const std::vector<int>& group) {
    Values weights;
    Values biases;
    Values scales;
    Epilogue epilogue = old_.graph().nodes[group[0]].as<MatMul>()->epilogue;
    const DType bias_type = epilogue.scaled_to ? DType::F32 : b.dtype(x);
    for (const int index : group) {
      const Node& node = old_.graph().nodes[index];
      const bool has_bias = node.as<MatMul>()->epilogue.bias;
      b.set_origin(b.origin().merged(node.origin));
      weights.push_back(copy_of(b, node.input(1)));
      biases.push_back(has_bias ? copy_of(b, node.input(Epilogue::bias_input()))
                                : b.full({bias_type, {node.types[0].shape.back()}}, 0));
      epilogue.bias |= has_bias;
      if (epilogue.scaled_to) scales.push_back(copy_of(b, node.inputs.back()));
    }
    Values inputs = {x, side_by_side(b, weights)};
    if (epilogue.bias) inputs.push_back(b.concat(biases, 0));
    if (epilogue.scaled_to) inputs.push_back(b.concat(scales, 0));
    const Value all = b.emit(MatMul{epilogue}, inputs);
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

bool merge_products(Graph& graph, MergedWeights kind) {
  Merger merger(graph, kind);
  return merger.has_work() &&
         rewrite(graph, [&](Rewriter& b, const Node& node) { return merger.visit(b, node); });
}

}  // namespace netlap
