#include "graph/passes/align_channels.h"

#include <algorithm>
#include <utility>

#include "graph/candidates/candidate.h"
#include "graph/ir/rewrite.h"
#include "graph/passes/channel_blocks.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

Value picked(Builder& b, Value x, int64_t axis, const Shape& indices) {
  if (indices == all_axes(std::ssize(indices))) return b.slice(x, axis, 0, std::ssize(indices));
  return b.take(x, b.constant(Tensor::of({std::ssize(indices)}, indices)), axis);
}

/// The weights for an operand that is stored in `order`, with zeros for its padding.
Value for_operand(Builder& b, Value w, int64_t axis, Shape order) {
  const int64_t zeros = b.shape(w)[axis];
  for (size_t i = order.size() - 1; i > 0; --i) {
    if (order[i] == order[i - 1]) order[i] = zeros;
  }
  Shape one_more(b.rank(w));
  one_more[axis] = 1;
  return picked(b, b.pad(w, Shape(b.rank(w)), one_more), axis, order);
}

/// The tensor as the model has it.
Value restored(Builder& b, Value stored, const Shape& order) {
  Shape positions(std::ranges::max(order) + 1);
  for (int64_t i = std::ssize(order) - 1; i >= 0; --i) positions[order[i]] = i;
  return from_channels_last(b,
                            picked(b, to_channels_last(b, stored), b.rank(stored) - 1, positions));
}

/// An op that treats each channel by itself, for another number of them.
Op with_channels(const Op& op, int64_t channels) {
  const auto resized = [&](auto primitive) {
    primitive.shape[1] = channels;
    return primitive;
  };
  if (const auto* reshape = op.as<Reshape>()) return resized(*reshape);
  if (const auto* broadcast = op.as<Broadcast>()) return resized(*broadcast);
  if (const auto* slice = op.as<Slice>()) return resized(*slice);
  if (const auto* pad = op.as<Pad>()) return resized(*pad);
  if (const auto* conv = op.as<Conv>()) {
    return Conv{conv->window, conv->groups > 1 ? channels : 1, conv->epilogue};
  }
  if (const auto* conv = op.as<ConvGradInput>()) {
    return resized(ConvGradInput{conv->window, conv->groups > 1 ? channels : 1, conv->shape});
  }
  return op;
}

class Aligner {
 public:
  Aligner(const Graph& old, ChannelBlocks found) : old_(old), found_(std::move(found)) {}

  /// Builds the stored form of the node's result, and stands for it with the restored form, which
  /// is dead code unless something needs it.
  std::optional<Values> operator()(Rewriter& b, const Node& node) {
    const int index = next_++;
    const Shape order = order_of(found_.blocks[index]);
    Value& stored = stored_[{index}];
    if (found_.roles[index] == ChannelRole::Mixes) {
      const Shape operand = order_of(found_.blocks[old_.nodes[index].input(0).node]);
      if (order.empty() && operand.empty()) return std::nullopt;
      stored = convolved(b, node, index, operand, order);
      if (order.empty()) return Values{std::exchange(stored, {})};
    } else if (order.empty()) {
      return std::nullopt;
    } else if (found_.roles[index] == ChannelRole::Selects) {
      stored = selected(b, index);
    } else {
      stored = b.emit(with_channels(node.op, std::ssize(order)), operands(b, node, index, order));
    }
    return Values{restored(b, stored, order)};
  }

 private:
  /// An input that shares the order of the node's result.
  Value operand(Builder& b, Value value, Value old, const Shape& order) const {
    if (!suits_any_channel_order(b, value) && stored_.at(old)) return stored_.at(old);
    Shape shape = b.shape(value);
    shape[1] = std::ssize(order);
    const Value distinct = b.unbroadcast(value);
    return b.broadcast(b.shape(distinct)[1] == 1 ? distinct : picked(b, distinct, 1, order), shape);
  }

  Values operands(Builder& b, const Node& node, int index, const Shape& order) const {
    const bool mixes = found_.roles[index] == ChannelRole::Mixes;
    Values inputs = node.inputs;
    for (size_t i = mixes ? 1 : 0; i < inputs.size(); ++i) {
      if (i == 1 && is_convolution(node.op)) {
        inputs[i] = picked(b, inputs[i], mixes && node.as<ConvGradInput>() ? 1 : 0, order);
      } else if (b.rank(inputs[i]) == 1) {
        inputs[i] = picked(b, inputs[i], 0, order);
      } else {
        inputs[i] = operand(b, inputs[i], old_.nodes[index].input(i), order);
      }
    }
    return inputs;
  }

  /// An empty order leaves that side as it is.
  Value convolved(Builder& b, const Node& node, int index, const Shape& operand_order,
                  const Shape& order) const {
    Values inputs = order.empty() ? node.inputs : operands(b, node, index, order);
    if (!operand_order.empty()) {
      inputs[0] = stored_.at(old_.nodes[index].input(0));
      inputs[1] = for_operand(b, inputs[1], node.as<Conv>() ? 1 : 0, operand_order);
    }
    return b.emit(order.empty() ? node.op : with_channels(node.op, std::ssize(order)), inputs);
  }

  /// The stretches of stored tensors that a selection consists of.
  Values runs_of(Builder& b, int index) const {
    struct Run {
      Value source;
      int64_t start = 0;
      int64_t size = 0;
    };
    std::vector<Run> runs;
    for (const ChannelBlock& block : found_.blocks[index]) {
      const auto [source, channel] = found_.sources[index][block[0]];
      const Shape order = order_of(found_.blocks[source.node]);
      const Run run{source, std::ranges::find(order, channel) - order.begin(), std::ssize(block)};
      if (!runs.empty() && runs.back().source == run.source &&
          runs.back().start + runs.back().size == run.start) {
        runs.back().size += run.size;
      } else {
        runs.push_back(run);
      }
    }
    Values parts;
    for (const auto& [source, start, size] : runs) {
      parts.push_back(b.slice(stored_.at(source), 1, start, size));
    }
    return parts;
  }

  /// A whole tensor can be written into a Concat as it is computed, but each slice would take a
  /// launch. A sum of padded slices takes one for all.
  Value selected(Builder& b, int index) const {
    const Values parts = runs_of(b, index);
    const auto is_slice = [&](Value part) { return b.producer(part).as<Slice>() != nullptr; };
    if (std::ranges::count_if(parts, is_slice) <= 1 || !is_float(b.dtype(parts[0]))) {
      return b.concat(parts, 1);
    }
    Shape before(b.rank(parts[0]));
    Shape after = before;
    after[1] = std::ssize(order_of(found_.blocks[index]));
    Value sum;
    for (const Value part : parts) {
      after[1] -= b.shape(part)[1];
      const Value padded = b.pad(part, before, after);
      sum = sum ? b.add(sum, padded) : padded;
      before[1] += b.shape(part)[1];
    }
    return sum;
  }

  const Graph& old_;
  ChannelBlocks found_;
  ValueMap<Value> stored_;  ///< for values of the old graph
  int next_ = 0;
};

}  // namespace

bool align_channels(Graph& graph) {
  int64_t alignment = 0;
  for (const Node& node : graph.nodes) {
    if (!is_convolution(node.op) || size_of(node.types[0].dtype) < 2) continue;
    alignment = std::max(alignment, aligned_channels(node.types[0].dtype));
  }
  if (alignment == 0) return false;
  ChannelBlocks found = find_channel_blocks(Builder(graph), alignment);
  if (std::ranges::all_of(found.blocks, [](const auto& blocks) { return blocks.empty(); })) {
    return false;
  }
  return rewrite(graph, Aligner(graph, std::move(found)));
}

}  // namespace netlap
