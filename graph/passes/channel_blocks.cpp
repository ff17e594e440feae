#include "graph/passes/channel_blocks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/primitives/conv.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"
#include "runtime/base/disjoint_sets.h"

namespace netlap {
namespace {

/// A longer axis 1 holds positions, and following each would only take time.
constexpr int64_t kMostChannels = 1 << 14;

bool has_channels(const TensorType& type) {
  return type.rank() > 2 && type.count() > 0 && type.shape[1] <= kMostChannels;
}

ChannelRole role_of_convolution(const Builder& b, const Node& node) {
  const auto* forward = node.as<Conv>();
  const int64_t groups = forward ? forward->groups : node.as<ConvGradInput>()->groups;
  const Epilogue epilogue = forward ? forward->epilogue : Epilogue();
  if (epilogue.scaled_to || size_of(b.dtype(node.input(0))) < 2 || !b.is_constant(node.input(1)) ||
      (epilogue.bias && !b.is_constant(node.input(Epilogue::bias_input())))) {
    return ChannelRole::Other;
  }
  if (groups == 1) return ChannelRole::Mixes;
  const bool is_depthwise = groups == b.shape(node.input(0))[1] && groups == node.types[0].shape[1];
  return is_depthwise ? ChannelRole::Keeps : ChannelRole::Other;
}

bool keeps_channels(const Builder& b, const Node& node) {
  const Shape& before = b.shape(node.input(0));
  const Shape& after = node.types[0].shape;
  if (before.size() < 3 || before[1] != after[1]) return false;
  if (const auto* op = node.as<Transpose>()) return op->order[1] == 1;
  if (const auto* op = node.as<Slice>()) return op->steps[1] == 1;
  if (const auto* op = node.as<Gather>()) return op->axis != 1;
  if (node.as<Reshape>()) return before[0] == after[0];
  return node.as<Pointwise>() || node.as<Pool>() || node.as<Reduce>() || node.as<Concat>() ||
         node.as<Pad>() || node.as<Broadcast>();
}

// Tensors that must share an order of channels form a *class*. Classes that selections link form a
// *family*, which is rearranged as a whole or not at all.
class Analysis {
 public:
  Analysis(const Builder& b, int64_t alignment)
      : b_(b),
        graph_(b.graph()),
        alignment_(alignment),
        out_{std::vector(graph_.size(), ChannelRole::Other),
             std::vector<std::vector<ChannelBlock>>(graph_.size()),
             std::vector<std::vector<ChannelSource>>(graph_.size())},
        spatial_ranks_(graph_.size()),
        is_member_(graph_.size()),
        is_restored_(graph_.size()),
        classes_(graph_.size()),
        families_(graph_.size()) {}

  ChannelBlocks run() && {
    for (int i = 0; i < graph_.size(); ++i) visit(i);
    for (const Value root : graph_.roots()) is_member_[root.node] = is_restored_[root.node] = true;
    for (int i = 0; i < graph_.size(); ++i) {
      if (is_split(i)) is_member_[i] = false;
      for (const ChannelSource& source : out_.sources[i]) {
        if (is_member_[i] || is_restored_[i]) families_.unite(i, source.value.node);
      }
    }
    std::map<int64_t, std::vector<int>> families;
    for (int i = 0; i < graph_.size(); ++i) {
      if (is_member_[i] || is_restored_[i]) families[families_.find(i)].push_back(i);
    }
    for (const auto& [first, members] : families) arrange(members);
    return std::move(out_);
  }

 private:
  const Shape& shape(int node) const { return graph_.nodes[node].types[0].shape; }
  bool selects(int node) const { return out_.roles[node] == ChannelRole::Selects; }
  /// Whether its channels are spread over several axes, as in the middle of a shuffle.
  bool is_split(int node) const {
    return selects(node) && std::ssize(shape(node)) != spatial_ranks_[node] + 2;
  }

  std::vector<ChannelSource> sources_of(Value value) const {
    if (selects(value.node)) return out_.sources[value.node];
    std::vector<ChannelSource> own;
    for (int64_t c = 0; c < b_.shape(value)[1]; ++c) own.push_back({value, c});
    return own;
  }

  /// Where the channels come from, if the node is a view that leaves the other axes alone.
  std::vector<ChannelSource> viewed_sources(const Node& node, int64_t spatial_rank) const {
    const Value x = node.input(0);
    const Shape& before = b_.shape(x);
    const Shape& after = node.types[0].shape;
    if (std::ssize(after) < spatial_rank + 2 || node.as<Broadcast>()) return {};
    const View whole = View::row_major(b_.type(x));
    const View seen = node.op.view(whole).value();
    const auto is_kept = [&](int64_t from, int64_t to) {
      return before[from] == after[to] && whole.strides[from] == seen.strides[to];
    };
    int64_t positions = 1;
    for (int64_t i = 1; i <= spatial_rank; ++i) {
      if (!is_kept(whole.rank() - i, seen.rank() - i)) return {};
      positions *= after[seen.rank() - i];
    }
    if (!is_kept(0, 0)) return {};
    Shape offsets = {seen.offset};
    for (int64_t axis = 1; axis < seen.rank() - spatial_rank; ++axis) {
      for (const int64_t outer : std::exchange(offsets, {})) {
        for (int64_t i = 0; i < after[axis]; ++i) offsets.push_back(outer + i * seen.strides[axis]);
      }
    }
    const std::vector<ChannelSource> all = sources_of(x);
    std::vector<ChannelSource> picked;
    for (const int64_t offset : offsets) picked.push_back(all[offset / positions]);
    return picked;
  }

  ChannelRole role_of(int index) {
    const Node& node = graph_.nodes[index];
    const auto is_usable = [&](Value x) { return has_channels(b_.type(x)) && !is_split(x.node); };
    if (node.inputs.empty() || node.types.size() > 1 || !has_channels(node.types[0]) ||
        !has_channels(b_.type(node.input(0))) || b_.is_constant({index})) {
      return ChannelRole::Other;
    }
    const Value x = node.input(0);
    if (node.as<Conv>() || node.as<ConvGradInput>()) {
      const auto is_spread = [&](Value input) { return is_split(input.node); };
      if (std::ranges::any_of(node.inputs, is_spread)) return ChannelRole::Other;
      return role_of_convolution(b_, node);
    }
    const bool are_usable = std::ranges::all_of(node.inputs, is_usable);
    if (are_usable && keeps_channels(b_, node)) return ChannelRole::Keeps;
    std::vector<ChannelSource>& sources = out_.sources[index];
    spatial_ranks_[index] = selects(x.node) ? spatial_ranks_[x.node] : b_.rank(x) - 2;
    if (node.op.is_view()) sources = viewed_sources(node, spatial_ranks_[index]);
    for (const Value part : node.as<Concat>() && are_usable ? node.inputs : Values()) {
      std::ranges::copy(sources_of(part), std::back_inserter(sources));
    }
    return sources.empty() ? ChannelRole::Other : ChannelRole::Selects;
  }

  void visit(int index) {
    const Node& node = graph_.nodes[index];
    const ChannelRole role = out_.roles[index] = role_of(index);
    // A selection is stored only if something other than a selection reads it.
    is_member_[index] = role != ChannelRole::Selects;
    if (role == ChannelRole::Selects) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.input(i).node;
      is_member_[input] = true;
      if (role == ChannelRole::Other) {
        is_restored_[input] = true;
      } else if ((role == ChannelRole::Keeps || i > 0) && !(i == 1 && is_convolution(node.op)) &&
                 b_.rank(node.input(i)) > 2 && !suits_any_channel_order(b_, node.input(i))) {
        classes_.unite(index, input);
        families_.unite(index, input);
      }
    }
    if (role != ChannelRole::Other && is_convolution(node.op)) {
      ++convolutions_[{index}];
      ++convolutions_[node.input(0)];
    }
  }

  using Layouts = std::map<int64_t, std::vector<ChannelBlock>>;

  /// The blocks of each class.
  Layouts divide(const std::vector<int>& members) {
    std::map<int64_t, int64_t> starts;  // of each class, among the channels of them all
    int64_t count = 0;
    for (const int node : members) {
      if (is_member_[node] && starts.emplace(classes_.find(node), count).second) {
        count += shape(node)[1];
      }
    }
    const auto number = [&](int node, int64_t c) { return starts.at(classes_.find(node)) + c; };
    const auto for_each_selected = [&](const auto& visit_channel) {
      for (const int node : members) {
        for (int64_t c = 0; is_member_[node] && c < std::ssize(out_.sources[node]); ++c) {
          visit_channel(node, c, out_.sources[node][c]);
        }
      }
    };
    DisjointSets same(count);
    for_each_selected([&](int node, int64_t c, const ChannelSource& source) {
      same.unite(number(node, c), number(source.value.node, source.channel));
    });
    // Channels that take the same steps from tensor to tensor form a block.
    using Route = std::vector<std::pair<int, int>>;
    std::vector<Route> routes(count);
    for_each_selected([&](int node, int64_t c, const ChannelSource& source) {
      routes[same.find(number(node, c))].emplace_back(node, source.value.node);
    });
    Layouts layouts;
    for (const auto& [first, start] : starts) {
      // A channel may come twice, as beside its own depthwise convolution, and then in two blocks.
      std::map<int64_t, int> occurrences;
      std::map<std::pair<Route, int>, std::map<int64_t, int64_t>> blocks;
      for (int64_t c = 0; c < shape(static_cast<int>(first))[1]; ++c) {
        const int64_t origin = same.find(start + c);
        blocks[{routes[origin], occurrences[origin]++}][origin] = c;
      }
      for (const auto& [route, channels] : blocks) {
        ChannelBlock& block = layouts[first].emplace_back();
        for (const auto& [origin, c] : channels) block.push_back(c);
        block.resize(round_up(std::ssize(block), alignment_), int64_t{block.back()});
      }
      std::ranges::sort(layouts[first]);
    }
    return layouts;
  }

  /// Whether each block of a selection's result is a block of one of its sources.
  bool moves_whole_blocks(int node, const Layouts& layouts) {
    const std::vector<ChannelSource>& sources = out_.sources[node];
    for (ChannelBlock block : layouts.at(classes_.find(node))) {
      const Value source = sources[block[0]].value;
      for (int64_t& c : block) c = sources[c].value == source ? sources[c].channel : -1;
      if (std::ranges::count(layouts.at(classes_.find(source.node)), block) == 0) return false;
    }
    return true;
  }

  /// The copies that the layouts spare, less those that they cost and their padding, in elements.
  double gain_of(const std::vector<int>& members, const Layouts& layouts) {
    double gain = 0;
    for (const int node : members) {
      const auto elements = static_cast<double>(element_count(shape(node)));
      if (is_restored_[node]) gain -= elements;
      if (!is_member_[node]) continue;
      const Shape stored = order_of(layouts.at(classes_.find(node)));
      const int64_t channels = shape(node)[1];
      const int passes = convolutions_.at(Value{node});
      const double growth = static_cast<double>(stored.size()) / static_cast<double>(channels) - 1;
      gain += elements * passes * ((channels % alignment_ != 0 ? 1 : 0) - growth);
      if (selects(node) && stored != all_axes(channels)) gain += elements;
    }
    return gain;
  }

  void arrange(const std::vector<int>& members) {
    const auto is_fixed = [&](int node) {
      return out_.roles[node] == ChannelRole::Other || (is_member_[node] && shape(node)[1] == 1);
    };
    if (std::ranges::any_of(members, is_fixed)) return;
    const Layouts layouts = divide(members);
    const auto tears_blocks = [&](int node) {
      return is_member_[node] && selects(node) && !moves_whole_blocks(node, layouts);
    };
    if (std::ranges::any_of(members, tears_blocks) || gain_of(members, layouts) <= 0) return;
    for (const int node : members) {
      if (is_member_[node]) out_.blocks[node] = layouts.at(classes_.find(node));
    }
  }

  const Builder& b_;
  const Graph& graph_;
  int64_t alignment_;
  ChannelBlocks out_;
  std::vector<int64_t> spatial_ranks_;  ///< of selections
  std::vector<bool> is_member_;         ///< of a class
  std::vector<bool> is_restored_;       ///< something needs its channels as the model has them
  ValueMap<int> convolutions_;          ///< how many read or write the value
  DisjointSets classes_;
  DisjointSets families_;
};

}  // namespace

Shape order_of(const std::vector<ChannelBlock>& blocks) {
  Shape order;
  for (const ChannelBlock& block : blocks) {
    std::ranges::copy(block, std::back_inserter(order));
  }
  return order;
}

ChannelBlocks find_channel_blocks(const Builder& b, int64_t alignment) {
  return Analysis(b, alignment).run();
}

bool suits_any_channel_order(const Builder& b, Value operand) {
  const Value distinct = b.unbroadcast(operand);
  return b.is_constant(operand) ||
         (distinct != operand && b.shape(distinct)[1] == 1 && b.shape(operand)[1] > 1);
}

}  // namespace netlap
