#include "ops/cuda/kernels/portable/depthwise/depthwise_tiling.h"

#include <algorithm>
#include <numeric>

namespace netlap::cuda {
namespace {

using Axis = DepthwiseTiling::Axis;

/// The elements of the widest copy, up to 16 bytes, that suits all of a block's tiles.
int64_t chunk_of(DType dtype, int64_t alignment, int64_t channels, int64_t block_channels) {
  return std::gcd(std::min<int64_t>(alignment, 16) / size_of(dtype),
                  std::gcd(channels, block_channels));
}

}  // namespace

int64_t DepthwiseTiling::block_inputs() const {
  return block_outputs() / problem.group_outputs * problem.group_inputs;
}

int64_t DepthwiseTiling::fixed_blocks() const {
  const auto slices = [](const Axis& axis) { return ceil_div(axis.all_taps, axis.taps); };
  return problem.copies * channel_blocks() * over_axes(slices);
}

int64_t DepthwiseTiling::shared_bytes() const {
  const auto bytes = [&](int64_t elements) {
    return round_up(elements * size_of(problem.dtype), 16);
  };
  const int64_t buffers = splits < tiles() ? 2 : 1;
  int64_t total = buffers * bytes(over_axes(&Axis::block_inputs) * block_inputs());
  if (problem.is_weight_gradient()) {
    total += buffers * bytes(over_axes(&Axis::tile) * team() * block_outputs());
  } else {
    total += problem.taps() * problem.group_inputs * size_of(DType::F32) *
             (block_outputs() + std::min<int64_t>(vector, 4));
  }
  // At the end, the threads combine their sums in the same memory.
  return std::max(total, threads() * vector * size_of(DType::F64));
}

void DepthwiseTiling::declare(Code& code) const {
  const DepthwiseProblem& p = problem;
  code.declare_constants(
      "Block",
      {{"kInputChannels", p.input_channels()},
       {"kOutputChannels", p.output_channels()},
       {"kGroupInputs", p.group_inputs},
       {"kGroupOutputs", p.group_outputs},
       {"kInputChunk", chunk_of(p.dtype, p.input_alignment, p.input_channels(), block_inputs())},
       {"kOutputChunk",
        chunk_of(p.dtype, p.output_alignment, p.output_channels(), block_outputs())},
       {"kTransposed", p.result == ConvProblem::Result::X},
       {"kVector", vector},
       {"kLanes", lanes},
       {"kSplits", splits},
       {"kUnrolled", is_unrolled},
       {"kSharedBytes", shared_bytes()}});
  constexpr std::array kNames = {"Batch", "Depth", "Height", "Width"};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& a = axes[i];
    code.declare_constants(kNames[i], {{"kInputs", a.inputs},
                                       {"kOutputs", a.outputs},
                                       {"kTaps", a.taps},
                                       {"kAllTaps", a.all_taps},
                                       {"kDown", a.down},
                                       {"kUp", a.up},
                                       {"kDilation", a.dilation},
                                       {"kPhases", a.phases},
                                       {"kTile", a.tile},
                                       {"kThreads", a.threads},
                                       {"kStart", a.start},
                                       {"kReach", a.reach},
                                       {"kLead", a.lead}});
  }
  code.line("using Tiling = depthwise::Tiling<{}, Block, {}>;", name_of(p.dtype),
            join(kNames, ", "));
}

}  // namespace netlap::cuda
