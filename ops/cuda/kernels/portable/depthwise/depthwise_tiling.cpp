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

/// For the tensor cores, the skews put each member of the team 16 bytes after the one before,
/// modulo the 128 bytes of the banks, so that `ldmatrix` reads eight of them without a conflict.
template <class Extent, class Step>
DepthwiseTiling::SharedLayout layout_of(const DepthwiseTiling& tiling, int64_t channels,
                                        Extent extent, Step step) {
  const int64_t chunk = 16 / size_of(tiling.problem.dtype);
  const int64_t banks = 8 * chunk;
  DepthwiseTiling::SharedLayout layout{.elements = channels};
  int64_t members = 1;
  for (size_t i = tiling.axes.size(); i-- > 0;) {
    const Axis& axis = tiling.axes[i];
    const int64_t count = std::invoke(extent, axis);
    const int64_t apart = std::invoke(step, axis);
    layout.pitches[i] = layout.elements;
    if (tiling.uses_tensor_cores && axis.threads > 1 && members < 8) {
      layout.skews[i] = (members * chunk + banks - apart * layout.pitches[i] % banks) % banks;
    }
    layout.elements = count * layout.pitches[i] + (count - 1) / apart * layout.skews[i];
    members *= axis.threads;
  }
  layout.elements = round_up(layout.elements, chunk);
  return layout;
}

}  // namespace

int64_t DepthwiseTiling::block_inputs() const {
  return block_outputs() / problem.group_outputs * problem.group_inputs;
}

int64_t DepthwiseTiling::fixed_blocks() const {
  const auto slices = [](const Axis& axis) { return ceil_div(axis.all_taps, axis.taps); };
  return problem.copies * channel_blocks() * over_axes(slices);
}

DepthwiseTiling::SharedLayout DepthwiseTiling::input_layout() const {
  return layout_of(*this, block_inputs(), &Axis::block_inputs, &Axis::step);
}

DepthwiseTiling::SharedLayout DepthwiseTiling::output_layout() const {
  return layout_of(*this, block_outputs(), &Axis::block_outputs, &Axis::tile);
}

int64_t DepthwiseTiling::buffer_bytes() const {
  int64_t elements = input_layout().elements;
  if (problem.is_weight_gradient()) {
    elements += output_layout().elements;
  } else if (uses_tensor_cores) {  // whose results pass through the buffer
    elements = std::max(elements, over_axes(&Axis::block_outputs) * (block_outputs() | 8));
  }
  return elements * size_of(problem.dtype);
}

int64_t DepthwiseTiling::shared_bytes() const {
  int64_t total = (splits < tiles() ? 2 : 1) * buffer_bytes();
  if (!problem.is_weight_gradient()) {
    total += problem.taps() * problem.group_inputs * size_of(DType::F32) *
             (block_outputs() + std::min<int64_t>(vector, 4));
  }
  // At the end, the threads combine their sums in the same memory.
  return std::max(total, threads() * vector * size_of(DType::F64));
}

void DepthwiseTiling::fill_in(Stage& stage) const {
  stage.blocks = fixed_blocks() * splits;
  stage.threads = static_cast<int>(threads());
  stage.shared_bytes = static_cast<int>(shared_bytes());
  stage.blocks_per_multiprocessor = static_cast<int>(resident_blocks);
  if (uses_tensor_cores) stage.includes.emplace_back("depthwise_mma.cuh");
}

void DepthwiseTiling::declare(Code& code) const {
  const DepthwiseProblem& p = problem;
  const SharedLayout inputs = input_layout();
  const SharedLayout outputs = output_layout();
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
       {"kInputElements", inputs.elements},
       {"kBufferBytes", buffer_bytes()},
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
                                       {"kLead", a.lead},
                                       {"kPitch", inputs.pitches[i]},
                                       {"kSkew", inputs.skews[i]},
                                       {"kOutputPitch", outputs.pitches[i]},
                                       {"kOutputSkew", outputs.skews[i]}});
  }
  code.line("using Tiling = netlap::depthwise::Tiling<{}, Block, {}>;", name_of(p.dtype),
            join(kNames, ", "));
}

}  // namespace netlap::cuda
