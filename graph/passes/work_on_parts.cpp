#include "graph/passes/work_on_parts.h"

#include <algorithm>

#include "graph/candidates/candidate.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// Each part takes a launch for every step of the work.
constexpr size_t kMostParts = 8;

/// A tensor as consecutive runs of channels, each with its pixels repeated up to the tensor's size.
using Parts = Values;

/// [N, C, H, 1, W, 1] for [N, C, H, W], or with the repeats in place of the ones.
Shape interleaved(const Shape& small, const Shape& large) {
  Shape shape = {small[0], small[1]};
  for (size_t i = 2; i < small.size(); ++i) {
    shape.insert(shape.end(), {small[i], large[i] / small[i]});
  }
  return shape;
}

Value upsampled(Builder& b, Value x, Shape shape) {
  const Shape& small = b.shape(x);
  shape[1] = small[1];
  if (shape == small) return x;
  return b.reshape(b.broadcast(b.reshape(x, interleaved(small, small)), interleaved(small, shape)),
                   shape);
}

/// The shape before the upsampling, if the node is the Reshape that ends one.
std::optional<Shape> shape_before_upsampling(const Graph& graph, const Node& node) {
  if (!node.as<Reshape>() || !graph.producer(node.input(0)).as<Broadcast>()) return std::nullopt;
  const Shape& distinct = graph.type(graph.producer(node.input(0)).input(0)).shape;
  const Shape& large = node.types[0].shape;
  if (large.size() < 3 || distinct.size() != 2 * large.size() - 2) return std::nullopt;
  Shape small = large;
  for (size_t i = 2; i < small.size(); ++i) small[i] = distinct[2 * i - 2];
  const bool matches = distinct == interleaved(small, small) &&
                       graph.type(node.input(0)).shape == interleaved(small, large);
  return matches ? std::optional(small) : std::nullopt;
}

bool reduces_positions(const Node& node) {
  const auto* op = node.as<Reduce>();
  return op && op->combine != Fn::Mul && op->axes.front() == 2 &&
         std::ssize(op->axes) == node.types[0].rank() - 2;
}

bool can_skip_upsampling(const Builder& b, const Node& node) {
  const auto* op = node.as<Conv>();
  if (!op || op->groups > 1 || op->epilogue.scaled_to || !b.is_constant(node.input(1)) ||
      size_of(b.dtype(node.input(0))) < 2) {
    return false;
  }
  const Window& window = op->window;
  for (int64_t i = 0; i < window.rank(); ++i) {
    if (window.strides[i] > 1 || window.dilations[i] > 1 ||
        std::max(window.pad_before[i], window.pad_after[i]) >= b.shape(node.input(1))[i + 2]) {
      return false;
    }
  }
  return true;
}

/// The convolution with `w` of `x` upsampled to `large`, without an epilogue.
Value convolve_upsampled(Builder& b, Value x, Value w, const Shape& large, const Node& conv) {
  const Shape& result = conv.types[0].shape;
  const Window& window = conv.as<Conv>()->window;
  const Shape taps = b.shape(w);
  if (element_count(spatial(taps)) == 1) return upsampled(b, b.emit(Conv{window}, {x, w}), result);
  ConvGradInput transposed{window, 1, result};
  w = b.widen(b.swap_axes(w, 0, 1));
  for (int64_t i = 0; i < window.rank(); ++i) {
    const int64_t axis = i + 2;
    const int64_t factor = transposed.window.strides[i] = large[axis] / b.shape(x)[axis];
    transposed.window.pad_before[i] = taps[axis] - 1 - window.pad_before[i];
    transposed.window.pad_after[i] = taps[axis] - 1 - window.pad_after[i];
    const Value mirrored = b.slice(w, axis, taps[axis] - 1, taps[axis], -1);
    Shape before(taps.size());
    Shape after(taps.size());
    for (; before[axis] < factor; ++before[axis]) {
      after[axis] = factor - 1 - before[axis];
      const Value shifted = b.pad(mirrored, before, after);
      w = before[axis] == 0 ? shifted : b.add(w, shifted);
    }
  }
  return b.emit(transposed, {x, b.cast(w, b.dtype(x))});
}

class Splitter {
 public:
  explicit Splitter(const Graph& old)
      : old_(old), has_parts_(old.size()), is_upsampled_(old.size()) {
    for (int i = 0; i < old.size(); ++i) classify(i);
    dissolves_ = has_parts_;
    for (const Value root : old.roots()) dissolves_[root.node] = false;
    if (!has_work()) return;
    const Builder b(old);
    for (const Node& node : old.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const int input = node.input(i).node;
        const bool is_convolved = i == 0 && is_upsampled_[input] && can_skip_upsampling(b, node);
        if (!node.as<Pointwise>() && !reduces_positions(node) && !is_convolved) {
          dissolves_[input] = false;
        }
      }
    }
  }

  bool has_work() const { return std::ranges::count(dissolves_, true) > 0; }

  std::optional<Values> operator()(Rewriter& b, const Node& node) {
    const int index = next_++;
    const Node& old = old_.nodes[index];
    Parts& parts = parts_[{index}];
    if (const std::optional<Shape> small = shape_before_upsampling(old_, old)) {
      Value x = node.input(0);
      for (int64_t axis = 3; axis < b.rank(x); axis += 2) x = b.slice(x, axis, 0, 1);
      parts = {b.reshape(x, *small)};
    } else if (node.as<Concat>() && has_parts_[index]) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Parts& inner = parts_.at(old.input(i));
        parts.push_back(inner.size() == 1 ? inner[0] : node.input(i));
      }
    }
    const auto split = std::ranges::find_if(old.inputs, [&](Value input) {
      return dissolves_[input.node] && !parts_.at(input).empty();
    });
    if (split == old.inputs.end()) return std::nullopt;
    const Parts& operand = parts_.at(*split);
    if (node.as<Conv>()) return Values{convolved(b, node, operand)};
    if (node.as<Reduce>()) return Values{reduced(b, node, operand)};
    parts = applied(b, node, old, operand);
    // Where the whole of one upsampled part is needed, the work can ride on the upsampling.
    if (parts.size() == 1) return std::nullopt;
    Values whole;
    for (const Value part : parts) whole.push_back(upsampled(b, part, node.types[0].shape));
    return Values{b.concat(whole, 1)};
  }

 private:
  void classify(int index) {
    const Node& node = old_.nodes[index];
    const auto any_input = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(node.inputs, [&](Value input) { return flags[input.node]; });
    };
    const auto is_concat = [&](Value part) { return old_.producer(part).as<Concat>() != nullptr; };
    if (node.as<Pointwise>()) {
      has_parts_[index] = any_input(has_parts_);
      is_upsampled_[index] = any_input(is_upsampled_);
    } else if (const auto* op = node.as<Concat>()) {
      has_parts_[index] =
          op->axis == 1 && node.types[0].rank() > 2 && node.inputs.size() <= kMostParts &&
          std::ranges::none_of(node.inputs, is_concat) &&
          std::ranges::any_of(node.inputs, [&](Value part) { return is_image(part); });
      is_upsampled_[index] = has_parts_[index] && any_input(is_upsampled_);
    } else {
      has_parts_[index] = is_upsampled_[index] = shape_before_upsampling(old_, node).has_value();
    }
  }

  /// Whether axis 1 holds the channels of a convolution, as far as the last few nodes show.
  bool is_image(Value x) const {
    constexpr int kMostSteps = 16;
    for (int step = 0; step < kMostSteps && !is_upsampled_[x.node]; ++step) {
      const Node& node = old_.producer(x);
      if (!node.as<Pointwise>() && !node.as<Slice>()) return is_convolution(node.op);
      x = node.input(0);
    }
    return is_upsampled_[x.node];
  }

  /// None if the whole is stored anyway, and is no larger.
  const Parts& cheaper_parts(Value old) const {
    static const Parts none;
    return dissolves_[old.node] || is_upsampled_[old.node] ? parts_.at(old) : none;
  }

  /// Channels of an operand, at the resolution of `like`. Null if they vary more finely.
  static Value at_resolution(Builder& b, Value whole, const Parts& parts, int64_t start,
                             Value like) {
    const Shape& shape = b.shape(like);
    int64_t position = 0;
    for (const Value part : parts) {
      if (position == start && b.shape(part) == shape) return part;
      position += b.shape(part)[1];
    }
    const Value channels = b.slice(whole, 1, start, shape[1]);
    if (b.shape(channels) == shape) return channels;
    const Value distinct = b.unbroadcast(channels);
    return element_count(spatial(b.shape(distinct))) == 1 ? b.broadcast(distinct, shape) : Value();
  }

  Parts applied(Builder& b, const Node& node, const Node& old, const Parts& leading) const {
    Parts results;
    int64_t start = 0;
    for (const Value part : leading) {
      Values operands;
      for (const Value like : {part, upsampled(b, part, node.types[0].shape)}) {
        operands.clear();
        for (size_t i = 0; i < node.inputs.size(); ++i) {
          const Parts& own = cheaper_parts(old.input(i));
          operands.push_back(&own == &leading ? like
                                              : at_resolution(b, node.input(i), own, start, like));
        }
        if (std::ranges::count(operands, Value()) == 0) break;
      }
      results.push_back(b.emit(node.op, operands));
      start += b.shape(part)[1];
    }
    return results;
  }

  static Value reduced(Builder& b, const Node& node, const Parts& parts) {
    const int64_t positions = element_count(spatial(b.shape(node.input(0))));
    Values results;
    for (const Value part : parts) {
      const int64_t repeats = positions / element_count(spatial(b.shape(part)));
      const Value result = b.emit(node.op, {part});
      const bool adds = node.as<Reduce>()->combine == Fn::Add;
      results.push_back(adds && repeats > 1 ? b.mul(result, static_cast<double>(repeats)) : result);
    }
    return b.concat(results, 1);
  }

  /// A convolution of a Concat is the sum of those of its parts.
  static Value convolved(Builder& b, const Node& node, const Parts& parts) {
    const Conv& op = *node.as<Conv>();
    const Shape& large = b.shape(node.input(0));
    Value sum = op.epilogue.residual ? node.input(op.epilogue.residual_input()) : Value();
    Values full;
    Values full_weights;
    int64_t start = 0;
    for (const Value part : parts) {
      const Value w = b.slice(node.input(1), 1, start, b.shape(part)[1]);
      start += b.shape(part)[1];
      if (spatial(b.shape(part)) == spatial(large)) {
        full.push_back(part);
        full_weights.push_back(w);
      } else {
        const Value term = convolve_upsampled(b, part, w, large, node);
        sum = sum ? b.add(sum, term) : term;
      }
    }
    Epilogue epilogue = op.epilogue;
    Values inputs(node.inputs.begin(), node.inputs.begin() + (epilogue.bias ? 3 : 2));
    epilogue.residual = sum && !full.empty();
    if (full.empty()) return spell_epilogue(b, sum, epilogue, inputs, 1);
    inputs[0] = b.concat(full, 1);
    inputs[1] = b.concat(full_weights, 1);
    if (sum) inputs.push_back(sum);
    return b.emit(Conv{op.window, 1, epilogue}, inputs);
  }

  const Graph& old_;
  // For each node of the old graph:
  std::vector<bool> has_parts_;
  std::vector<bool> is_upsampled_;  ///< in one of its parts
  std::vector<bool> dissolves_;     ///< all its readers can take the parts
  ValueMap<Parts> parts_;
  int next_ = 0;
};

}  // namespace

bool work_on_parts(Graph& graph) {
  // A weight's gradient reads the whole tensor in any case.
  if (graph.count<Conv>() == 0 || graph.count<ConvGradWeight>() > 0) return false;
  Splitter splitter(graph);
  return splitter.has_work() && rewrite(graph, std::move(splitter));
}

}  // namespace netlap
