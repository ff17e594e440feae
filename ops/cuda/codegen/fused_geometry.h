#pragma once

#include <string>
#include <vector>

#include "ops/launch/loop_nest.h"

namespace netlap::cuda {

/// A fused kernel as loops over memory.
struct FusedProblem {
  struct Operand {
    std::string pointer;  ///< an expression in kernel code
    DType dtype = DType::F32;
    int64_t alignment = 0;    ///< in bytes
    bool is_reduced = false;  ///< an output with one element for each reduction
  };

  Fused fused;  ///< `loops` stand for its shape and axes
  std::vector<Loop> loops;
  std::vector<Operand> operands;  ///< in the order of `Loop::strides`
  size_t inputs = 0;
  bool may_split = true;      ///< whether several blocks may share a reduction
  bool takes_vectors = true;  ///< if not, a thread takes one element at a time
  /// An input that is not in memory, which makes the kernel the epilogue of an object named
  /// `tiles`. Its `next()` moves on to a tile, or says that there is none, and `multiply()`
  /// computes it. A tile has `trips` rows for each member of a team. `first_row()` and `at(row,
  /// column)` locate it and its elements, and `release()` gives up its shared memory, for the
  /// reductions.
  std::optional<size_t> tiled_operand;
  /// Instead, each thread has its own `batch` results of a tile. `next()` only moves on and
  /// `multiply()` computes; `is_inside(u)`, `position(u)` and `values(u)` describe result `u`.
  bool tiles_in_registers = false;
  /// The one output takes the place of the `tiled_operand` in its tile. With `tiles_in_registers`,
  /// that is `at(u, column)`.
  bool overwrites_tile = false;

  static FusedProblem of(const Call& call);

  bool reduces() const;
  /// Sets `tiles_in_registers`, where the results have this type.
  void take_tiles_from_registers(DType dtype);
};

/// Departures from what the rules for a Geometry would choose. The factors are powers of two.
struct Leaning {
  double loads = 1;           ///< in flight for each thread
  double blocks = 1;          ///< on each multiprocessor
  double width = 1;           ///< of a block that reduces down the columns
  bool shares_inputs = true;  ///< whether there may be `Geometry::shared_inputs`
};

/// How the domain is dealt out to threads. Each thread has one position on the *fixed* loops and
/// walks the others, so operands that vary only with the fixed loops are loaded once. Reductions
/// walk the reduced loops. Pointwise kernels fix the innermost loop, where the channels are. A
/// *trip* is one iteration of a thread's walk, and a *team* is the threads that share a fixed
/// position.
struct Geometry {
  std::vector<bool> is_fixed;  ///< for each loop
  int64_t width = 1;        ///< adjacent elements of the innermost loop that a thread takes at once
  int64_t fixed_count = 1;  ///< positions, in units of `width` where that applies
  int64_t walk_count = 1;
  int64_t fixed_threads = 1;  ///< a block is `fixed_threads` teams
  int64_t team = 1;           ///< threads that share a fixed position, and so a reduction
  int64_t splits = 1;         ///< blocks that share a fixed position
  int64_t trips = 1;          ///< of each thread along the walk; a multiple of `batch`
  int64_t batch = 1;          ///< trips whose loads are in flight together
  /// The compiler keeps to few enough registers for this many blocks to be resident. With a
  /// `tiled_operand`, blocks of more than 256 threads get a multiprocessor's registers each.
  int64_t blocks_per_multiprocessor = 2;
  /// With a `tiled_operand`: each batch's loads start during the batch before, and the first one's
  /// before the tile is computed.
  bool prefetches = false;
  /// With a `tiled_operand`: each tile takes the place of a block, and is number `tiles.index()`.
  /// Its threads are those of `tiles.thread()` and `tiles.sync()`.
  bool block_per_tile = false;
  /// The same threads and number take the place of a block for all of their tiles.
  bool block_per_warpgroup = false;
  /// Inputs that are the same for all rows, as a layer norm's scale is, are loaded once by each
  /// block and wait in shared memory. Their rows are whole in one batch.
  std::vector<size_t> shared_inputs;

  static Geometry choose(const FusedProblem& problem, int multiprocessors, Leaning leaning = {});

  bool operator==(const Geometry&) const = default;

  /// If so, a team's threads lie `fixed_threads` apart; else they are adjacent.
  bool innermost_is_fixed() const { return is_fixed.back(); }
  bool has_virtual_blocks() const { return block_per_tile || block_per_warpgroup; }
  int64_t fixed_blocks() const { return ceil_div(fixed_count, fixed_threads); }
  bool walks(const FusedProblem& problem, size_t operand) const;
  /// Packed inputs are too small to count.
  bool loads_on_each_trip(const FusedProblem& problem, size_t input) const;
  /// What a thread loads on each trip.
  int64_t bytes_a_trip(const FusedProblem& problem) const;
};

}  // namespace netlap::cuda
