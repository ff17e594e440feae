#pragma once

#include <vector>

#include "graph/ir/builder.h"

namespace netlap {

/// What a node does with axis 1 of its tensors.
enum class ChannelRole : uint8_t {
  Other,
  Mixes,    ///< a convolution with constant weights, which takes and gives channels in any order
  Keeps,    ///< it treats each channel by itself, so its operands and its result share an order
  Selects,  ///< a Concat, a Slice or a step of a shuffle
};

/// Channels that stay together wherever they go, and so are stored side by side. The last is
/// repeated up to a multiple of the alignment.
using ChannelBlock = Shape;

/// The channel at each stored position.
Shape order_of(const std::vector<ChannelBlock>& blocks);

struct ChannelSource {
  Value value;
  int64_t channel = 0;
};

/// The analysis behind `align_channels`. Each list has an entry for every node.
struct ChannelBlocks {
  std::vector<ChannelRole> roles;
  /// How the result is to be stored. Empty if it stays as it is.
  std::vector<std::vector<ChannelBlock>> blocks;
  /// For a node that selects, where each channel of its result was computed.
  std::vector<std::vector<ChannelSource>> sources;
};

/// Divides the channels of the graph's tensors into blocks that no Slice, Concat or shuffle takes
/// apart, wherever storing them so is estimated to move fewer bytes.
ChannelBlocks find_channel_blocks(const Builder& b, int64_t alignment);

/// Whether an operand can be had in any order of channels for nothing: it is constant, or the same
/// for all channels.
bool suits_any_channel_order(const Builder& b, Value operand);

}  // namespace netlap
