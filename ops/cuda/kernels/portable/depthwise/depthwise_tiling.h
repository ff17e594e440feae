#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/kernels/portable/depthwise/depthwise_problem.h"
#include "ops/launch/target.h"

namespace netlap::cuda {

/// How a DepthwiseProblem is dealt out to blocks and threads. A thread computes `vector` adjacent
/// channels of a small tile of positions. A block has `lanes` threads along the channels.
struct DepthwiseTiling {
  struct Axis : DepthwiseProblem::Axis {
    /// At unit stride, a dilated convolution is a dense one on each of this many interleaved grids.
    /// A tile lies on one grid, and `dilation` is 1.
    int64_t phases = 1;
    int64_t all_taps = 1;  ///< `taps` are those of one slice, if a weight gradient is sliced
    int64_t tile = 1;      ///< the outputs of a thread
    int64_t threads = 1;   ///< of a block
    int64_t start = 0;     ///< the first input of the first thread, which may lie in the padding
    int64_t reach = 1;     ///< the inputs of a thread
    /// A thread's input i reaches its output o by tap `(i * up - o * down + lead) / dilation`.
    int64_t lead = 0;

    int64_t thread_tiles() const { return ceil_div(outputs, tile * phases); }
    int64_t block_tiles() const { return ceil_div(thread_tiles(), threads) * phases; }
    int64_t step() const { return tile * down / up; }
    int64_t block_inputs() const { return (threads - 1) * step() + reach; }
    int64_t block_outputs() const { return threads * tile; }
  };

  /// Where a block's tile lies in shared memory, in elements. Position i of an axis is at
  /// `i * pitch + i / step * skew`, where `step` positions lie between two threads.
  struct SharedLayout {
    std::array<int64_t, 4> pitches;
    std::array<int64_t, 4> skews;
    int64_t elements;
  };

  DepthwiseProblem problem;
  std::string name;  ///< of the engine
  std::array<Axis, 4> axes;
  /// The arithmetic is depthwise_mma.cuh's. The threads along each axis are then a power of two,
  /// and `vector` is 4.
  bool uses_tensor_cores = false;
  int64_t vector = 1;
  int64_t lanes = 1;
  int64_t splits = 1;           ///< the blocks that share out the tiles of the same channels
  int64_t resident_blocks = 1;  ///< on each multiprocessor
  bool is_unrolled = true;      ///< the loop of FmaSums over a thread's input rows

  /// The product of `size` over the axes.
  template <class Size>
  int64_t over_axes(Size size) const {
    int64_t product = 1;
    for (const Axis& axis : axes) product *= std::invoke(size, axis);
    return product;
  }

  int64_t team() const { return over_axes(&Axis::threads); }
  int64_t threads() const { return team() * lanes; }
  int64_t tiles() const { return over_axes(&Axis::block_tiles); }
  int64_t block_outputs() const { return lanes * vector; }
  int64_t block_inputs() const;
  int64_t channel_blocks() const { return ceil_div(problem.output_channels(), block_outputs()); }
  /// The blocks of one split.
  int64_t fixed_blocks() const;
  SharedLayout input_layout() const;
  SharedLayout output_layout() const;  ///< of a weight gradient's dy
  int64_t buffer_bytes() const;
  int64_t shared_bytes() const;

  /// Declares the type `Tiling` of depthwise_tiles.cuh.
  void declare(Code& code) const;
  /// Gives a stage its resources.
  void fill_in(Stage& stage) const;
};

/// A few tilings for the tuner to race, the best guess first. If `vector` is not 0, all have it.
std::vector<DepthwiseTiling> depthwise_tilings(const DepthwiseProblem& problem,
                                               const Target& target, int64_t vector = 0);

}  // namespace netlap::cuda
