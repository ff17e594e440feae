#include "models/train/gradient_buckets.h"

#include <algorithm>
#include <numeric>

#include "graph/ir/leaves.h"
#include "ops/primitives/all_reduce.h"
#include "ops/primitives/movement.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Value all_reduce(Builder& b, const ProcessGroup& ranks, Value vector, std::string name) {
  const Origin before = b.origin();
  b.set_origin(Origin({std::move(name), std::string(AllReduce::kName), "ranks"}, before.phase()));
  const Value sums = b.emit(AllReduce{ranks.communicator(), ranks.size()}, {vector});
  b.set_origin(before);
  return sums;
}

/// Whether a node does no more than lay gradients out in a bucket, or sum one.
bool is_movable(const Node& node) {
  return node.as<AllReduce>() || node.as<Constant>() ||
         (node.origin.phase() == Phase::Update && (node.op.is_view() || node.as<Concat>()));
}

void reorder(Graph& graph, const std::vector<int>& order) {
  std::vector<int> places(order.size());
  std::deque<Node> nodes;
  for (const int old : order) {
    places[old] = static_cast<int>(nodes.size());
    nodes.push_back(std::move(graph.nodes[old]));
  }
  graph.nodes = std::move(nodes);
  const auto renumber = [&](Value& value) { value.node = places[value.node]; };
  for (Node& node : graph.nodes) std::ranges::for_each(node.inputs, renumber);
  std::ranges::for_each(graph.inputs, renumber);
  for (Output& output : graph.outputs) renumber(output.value);
  for (Update& update : graph.updates) {
    renumber(update.variable);
    renumber(update.value);
  }
}

}  // namespace

Values sum_over_ranks(Builder& b, const ProcessGroup& ranks, const Values& scalars) {
  Values parts;
  for (const Value scalar : scalars) parts.push_back(b.reshape(scalar, {1}));
  const Value sums = all_reduce(b, ranks, b.concat(parts, 0), "loss");
  for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = b.reshape(b.slice(sums, 0, i, 1), {});
  return parts;
}

Values flatten_and_sum(Builder& b, const ProcessGroup& ranks, const ParameterPack& pack,
                       const Values& gradients) {
  const std::vector<ParameterPack::Bucket> buckets = pack.buckets(ranks.options().bucket_bytes);
  // A bucket is full when the backward pass reaches its earliest parameter.
  std::vector<size_t> order(buckets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return buckets[i].first_use; });
  Values sums(buckets.size());
  for (size_t turn = 0; turn < order.size(); ++turn) {
    const Value flat = pack.flatten(b, gradients, buckets[order[turn]]);
    sums[order[turn]] = b.type(flat).count() == 0
                            ? flat
                            : all_reduce(b, ranks, flat, fmt::format("bucket {}", turn + 1));
  }
  std::vector<Values> runs(pack.buffer_count());
  for (size_t i = 0; i < buckets.size(); ++i) runs[buckets[i].buffer].push_back(sums[i]);
  Values flat;
  for (const Values& run : runs) flat.push_back(b.concat(run, 0));
  return flat;
}

void start_collectives_early(Graph& graph) {
  // For each node, the one that it is to follow directly; for those that stay, itself.
  std::vector<int> anchors(graph.size(), -1);
  int last_collective = -1;
  for (int i = 0; i < graph.size(); ++i) {
    const Node& node = graph.nodes[i];
    int& anchor = anchors[i];
    if (!is_movable(node)) anchor = i;
    for (const Value input : node.inputs) anchor = std::max(anchor, anchors[input.node]);
    if (node.as<AllReduce>()) anchor = last_collective = std::max(anchor, last_collective);
  }
  std::vector<int> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return anchors[i]; });
  reorder(graph, order);
}

}  // namespace netlap
