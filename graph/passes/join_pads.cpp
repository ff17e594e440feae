#include "graph/passes/join_pads.h"

#include <algorithm>

#include "graph/passes/match.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// Collects the terms of a sum. False unless all are Pads that nothing else reads.
bool find_pads(const Rewriter& b, const Node& sum, std::vector<const Node*>& pads) {
  return std::ranges::all_of(sum.inputs, [&](Value term) {
    if (b.uses(term) > 1) return false;
    if (const Node* inner = applying(b, Fn::Add, term)) return find_pads(b, *inner, pads);
    pads.push_back(&b.producer(term));
    return pads.back()->as<Pad>() != nullptr;
  });
}

bool can_be_written_in_place(const Builder& b, Value part) {
  while (b.producer(part).as<Reshape>() || b.producer(part).as<Transpose>()) {
    part = b.producer(part).input(0);
  }
  return b.producer(without_casts(b, part)).as<Pointwise>() ||
         b.producer(part).op.traits().writes_strided_rows;
}

std::optional<Values> join(Rewriter& b, const Node& node) {
  const auto* op = node.as<Pointwise>();
  const auto is_pad = [&](Value term) { return b.producer(term).as<Pad>() != nullptr; };
  std::vector<const Node*> pads;
  if (!op || op->fn != Fn::Add || std::ranges::none_of(node.inputs, is_pad) ||
      !find_pads(b, node, pads)) {
    return std::nullopt;
  }
  Shape whole = node.types[0].shape;
  const int64_t axis = std::ranges::mismatch(whole, b.shape(pads[0]->input(0))).in1 - whole.begin();
  if (axis == std::ssize(whole)) return std::nullopt;
  std::ranges::sort(pads, {}, [&](const Node* pad) { return pad->as<Pad>()->starts[axis]; });
  Values parts;
  Shape start(whole.size());
  for (const Node* pad : pads) {
    const Value part = parts.emplace_back(pad->input(0));
    Shape expected = whole;
    expected[axis] = b.shape(part)[axis];
    if (b.shape(part) != expected || pad->as<Pad>()->starts != start ||
        pad->as<Pad>()->steps != Shape(whole.size(), 1) || !can_be_written_in_place(b, part)) {
      return std::nullopt;
    }
    start[axis] += expected[axis];
  }
  return start[axis] == whole[axis] ? std::optional(Values{b.concat(parts, axis)}) : std::nullopt;
}

}  // namespace

bool join_pads(Graph& graph) { return graph.count<Pad>() > 1 && rewrite(graph, join); }

}  // namespace netlap
