#include "ops/cuda/codegen/fused_geometry.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMostThreads = 1024;
/// The widest load or store, and the most elements that a thread takes at once.
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kWidest = 8;

int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

int64_t scaled(int64_t count, double factor) {
  return std::max<int64_t>(static_cast<int64_t>(static_cast<double>(count) * factor), 1);
}

/// 16 bytes of the narrowest operand that has neighbours along the innermost loop. But a thread
/// that stores 32 bytes writes half a sector with each instruction, which made a conversion to FP32
/// take 1.45 times as long on an H200.
int64_t width_for(const FusedProblem& problem) {
  const Loop& inner = problem.loops.back();
  int64_t width = 1;
  int64_t widest = kWidest;
  for (size_t i = 0; i < problem.operands.size(); ++i) {
    if (inner.strides[i] != 1) continue;
    const FusedProblem::Operand& operand = problem.operands[i];
    width = std::max(width, kVectorBytes / size_of(operand.dtype));
    if (i >= problem.inputs && !operand.is_reduced && size_of(operand.dtype) > 2)
      widest = kWidest / 2;
  }
  const bool holds_bytes = !problem.fused.packed.empty();
  return std::gcd(std::min(width, holds_bytes ? kWidest : widest), inner.size);
}

/// Whether an operand is contiguous along the second loop from the inside, and not the innermost.
bool transposes(const FusedProblem& problem) {
  const Loop& inner = problem.loops.back();
  const Loop& outer = problem.loops[problem.loops.size() - 2];
  for (size_t i = 0; i < problem.operands.size(); ++i) {
    if (std::abs(inner.strides[i]) > kWidest && std::abs(outer.strides[i]) == 1) return true;
  }
  return false;
}

/// The number of threads, up to `most`, that leaves the fewest idle on `count` positions.
int64_t even_share(int64_t count, int64_t most) {
  int64_t best = std::min(count, most);
  for (int64_t threads = best; threads > most / 2; --threads) {
    // Whole 128-byte lines matter more than a few idle threads.
    if (threads % 8 == 0 && round_up(count, threads) < round_up(count, best)) best = threads;
  }
  return best;
}

void shape_pointwise(Geometry& g, const FusedProblem& problem, int multiprocessors) {
  /// A warp of four threads along one loop and eight along the other uses whole sectors on both
  /// sides.
  constexpr int64_t kTransposingThreads = 4;
  /// Batches shrink until there are this many blocks for each multiprocessor.
  constexpr int64_t kFewestBlocks = 4;
  if (g.innermost_is_fixed()) {
    g.fixed_threads =
        even_share(g.fixed_count, transposes(problem) ? kTransposingThreads : kThreads);
  }
  g.team = std::min(kThreads / g.fixed_threads, g.walk_count);
  const int64_t rows = ceil_div(g.walk_count, g.team);
  while (g.batch > 1 &&
         (g.batch > rows || rows / g.batch * g.fixed_blocks() < kFewestBlocks * multiprocessors)) {
    g.batch /= 2;
  }
  g.trips = g.batch;
  g.splits = ceil_div(rows, g.batch);
}

/// For a reduction down the columns, which keeps the innermost loop.
void shape_block_for_columns(Geometry& g, bool may_split, int multiprocessors, Leaning leaning) {
  /// Longer columns fill the card by being split among blocks, and shorter ones by narrower blocks.
  constexpr int64_t kLongColumn = 2048;
  /// A block is 16 threads wide, for 256 adjacent bytes, unless its columns are this short.
  constexpr int64_t kShortColumn = 32;
  const bool is_long = may_split && g.walk_count > kLongColumn;
  g.fixed_threads = even_share(
      g.fixed_count, g.walk_count <= kShortColumn ? kThreads / 2 : scaled(16, leaning.width));
  while (!is_long && g.fixed_threads > 2 && g.fixed_blocks() < multiprocessors &&
         g.walk_count * g.fixed_threads > kThreads) {
    g.fixed_threads = ceil_div(g.fixed_threads, 2);
  }
  g.team = std::min(kThreads / g.fixed_threads, g.walk_count);
}

/// For a reduction along the rows, which includes the innermost loop.
void shape_block_for_rows(Geometry& g, bool may_split, int multiprocessors, Leaning leaning) {
  /// A thread takes this many vectors of its row, unless the card would then be short of threads.
  constexpr int64_t kTrips = 4;
  /// A longer row that cannot be split gets the largest block, so that it may stay in registers.
  constexpr int64_t kLongRow = 8 * kThreads;
  const bool is_small = g.fixed_count * g.walk_count < kMostThreads * multiprocessors;
  /// A row too long even for that is read again from the cache, by one of two blocks that share a
  /// multiprocessor.
  constexpr int64_t kLongestRow = kTrips * kMostThreads;
  int64_t most = !may_split && g.walk_count > kLongRow ? kMostThreads : kThreads;
  if (most == kMostThreads && g.walk_count > kLongestRow) most /= 2;
  const int64_t trips = scaled(is_small ? 1 : kTrips, leaning.loads);
  g.team = std::min(power_of_two_above(ceil_div(g.walk_count, trips)), most);
  g.fixed_threads = std::max<int64_t>((is_small ? kThreads / 2 : kThreads) / g.team, 1);
}

void shape_reduction(Geometry& g, const FusedProblem& problem, int multiprocessors,
                     Leaning leaning) {
  /// Splitting costs a second kernel, so it must save each thread many trips.
  constexpr int64_t kMostUnsplitTrips = 16;
  constexpr int64_t kFewestSplitTrips = 4;
  /// Each block ends by combining its threads' results, so a second wave of blocks pays only if a
  /// multiprocessor has this many trips to make.
  constexpr int64_t kTripsForTwoWaves = 128;
  const bool may_split = problem.may_split;
  (g.innermost_is_fixed() ? shape_block_for_columns : shape_block_for_rows)(
      g, may_split, multiprocessors, leaning);
  const int64_t rows = ceil_div(g.walk_count, g.team);
  if (may_split && rows > kMostUnsplitTrips) {
    const int64_t waves = rows * g.fixed_blocks() >= kTripsForTwoWaves * multiprocessors ? 2 : 1;
    g.splits = std::clamp<int64_t>(
        g.blocks_per_multiprocessor * waves * multiprocessors / g.fixed_blocks(), 1,
        rows / kFewestSplitTrips);
  }
  const int64_t trips = ceil_div(rows, g.splits);
  // What fits in registers is loaded once, however many passes there are.
  if (trips <= std::max<int64_t>(g.batch, std::min<int64_t>(2 * g.batch, 8))) g.batch = trips;
  g.batch = ceil_div(trips, ceil_div(trips, g.batch));
  g.trips = round_up(trips, g.batch);
  g.splits = ceil_div(rows, g.trips);
}

/// For a reduction down the columns that also has row sums, so that a block takes whole rows.
void shape_whole_rows(Geometry& g, int multiprocessors, Leaning leaning) {
  /// Blocks wait for their loads and for each other's warps in turn, so several must be resident.
  /// This many threads leave each the 112 registers that a layer norm's gradients need.
  constexpr int64_t kThreadsOfMultiprocessor = 576;
  g.fixed_threads =
      g.fixed_count > 32 ? round_up(g.fixed_count, 32) : power_of_two_above(g.fixed_count);
  g.team = std::max<int64_t>(kThreads / g.fixed_threads, 1);
  g.batch = std::min(g.batch, scaled(2, leaning.loads));
  g.blocks_per_multiprocessor =
      scaled(kThreadsOfMultiprocessor / (g.fixed_threads * g.team), leaning.blocks);
  const int64_t rows = ceil_div(g.walk_count, g.team);
  g.trips = round_up(ceil_div(rows, g.blocks_per_multiprocessor * multiprocessors), g.batch);
  g.splits = ceil_div(rows, g.trips);
}

/// Completes a geometry whose loops have been divided into the fixed and the walked ones.
Geometry shaped(Geometry g, const FusedProblem& problem, int multiprocessors, Leaning leaning) {
  // About 128 bytes in flight for each thread keeps the memory busy at modest occupancy.
  const int64_t bytes = g.bytes_a_trip(problem);
  g.batch = bytes <= 16 && problem.reduces() ? 8 : bytes <= 32 ? 4 : (bytes <= 80 ? 2 : 1);
  g.batch = scaled(g.batch, leaning.loads);
  if (problem.fused.has_row_sums()) {
    if (!g.innermost_is_fixed()) fail("the rows that a kernel sums must be its innermost loop");
    shape_whole_rows(g, multiprocessors, leaning);
  } else if (problem.reduces()) {
    shape_reduction(g, problem, multiprocessors, leaning);
  } else {
    shape_pointwise(g, problem, multiprocessors);
  }
  if (const int64_t threads = g.fixed_threads * g.team; threads > kThreads) {
    const bool needs_registers = problem.fused.has_row_sums() || leaning.loads > 1;
    g.blocks_per_multiprocessor = needs_registers ? 1 : kMostThreads / threads;
  }
  return g;
}

/// The same with `shared_inputs`, if a block then takes several whole rows at once. A layer norm's
/// FP32 scale and bias are four times its 16-bit row. With a copy in each team's registers they
/// cost resident blocks, and are most of what the L1 cache delivers.
std::optional<Geometry> sharing_inputs(Geometry g, const FusedProblem& problem, int multiprocessors,
                                       Leaning leaning) {
  constexpr int64_t kMostSharedBytes = 24 << 10;
  /// Of a thread's own data. With four blocks resident it has 64 registers.
  constexpr int64_t kMostBytesForFourBlocks = 96;
  if (!leaning.shares_inputs || !problem.loops.back().reduced) return std::nullopt;
  int64_t element_bytes = 0;
  for (size_t i = 0; i < problem.inputs; ++i) {
    const auto differs_by_row = [&](const Loop& loop) {
      return !loop.reduced && (loop.strides[i] != 0 || loop.paddings[i]);
    };
    if (!g.loads_on_each_trip(problem, i) || problem.loops.back().strides[i] == 0 ||
        std::ranges::any_of(problem.loops, differs_by_row)) {
      continue;
    }
    g.shared_inputs.push_back(i);
    element_bytes += size_of(problem.operands[i].dtype);
  }
  g = shaped(g, problem, multiprocessors, leaning);
  if (g.shared_inputs.empty() || g.fixed_threads == 1 || g.splits > 1 || g.trips > g.batch ||
      g.trips * g.team * g.width * element_bytes > kMostSharedBytes) {
    return std::nullopt;
  }
  // Otherwise the compiler fetches them all into registers again.
  if (g.batch * g.bytes_a_trip(problem) <= kMostBytesForFourBlocks)
    g.blocks_per_multiprocessor = std::max<int64_t>(g.blocks_per_multiprocessor, 4);
  return g;
}

}  // namespace

FusedProblem FusedProblem::of(const Call& call) {
  FusedProblem problem{*call.op.as<Fused>(), loop_nest(call), {}, call.inputs.size()};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const View& view = call.inputs[i];
    problem.operands.push_back({"in" + std::to_string(i), view.dtype, view.alignment()});
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const View& view = call.outputs[i];
    problem.operands.push_back(
        {"out" + std::to_string(i), view.dtype, view.alignment(),
         view.shape != problem.fused.shape && !problem.fused.is_packed(call.inputs.size() + i)});
    // A second pass needs the whole of the first one's result within the block.
    const int passes = problem.fused.passes_before()[problem.fused.results[i]];
    problem.may_split &= passes <= (problem.operands.back().is_reduced ? 1 : 0);
  }
  return problem;
}

bool FusedProblem::reduces() const { return std::ranges::any_of(loops, &Loop::reduced); }

void FusedProblem::take_tiles_from_registers(DType dtype) {
  tiles_in_registers = true;
  for (Step& step : fused.steps) {
    if (tiled_operand == step.operand) step.dtype = dtype;
  }
}

bool Geometry::walks(const FusedProblem& problem, size_t operand) const {
  for (size_t i = 0; i < is_fixed.size(); ++i) {
    const Loop& loop = problem.loops[i];
    if (!is_fixed[i] && (loop.strides[operand] != 0 || loop.paddings[operand])) return true;
  }
  return false;
}

int64_t Geometry::bytes_a_trip(const FusedProblem& problem) const {
  int64_t bytes = 0;
  for (size_t i = 0; i < problem.inputs; ++i) {
    if (loads_on_each_trip(problem, i)) bytes += width * size_of(problem.operands[i].dtype);
  }
  return bytes;
}

bool Geometry::loads_on_each_trip(const FusedProblem& problem, size_t input) const {
  return walks(problem, input) && !problem.fused.is_packed(input) && !problem.fused.counts(input) &&
         std::ranges::count(shared_inputs, input) == 0;
}

Geometry Geometry::choose(const FusedProblem& problem, int multiprocessors, Leaning leaning) {
  Geometry g{.width = problem.takes_vectors ? width_for(problem) : 1};
  g.blocks_per_multiprocessor = scaled(g.blocks_per_multiprocessor, leaning.blocks);
  const size_t count = problem.loops.size();
  for (size_t i = 0; i < count; ++i) {
    const Loop& loop = problem.loops[i];
    const bool is_innermost = i + 1 == count;
    g.is_fixed.push_back(problem.reduces() ? !loop.reduced : is_innermost && count > 1);
    (g.is_fixed[i] ? g.fixed_count : g.walk_count) *= loop.size / (is_innermost ? g.width : 1);
  }
  const std::optional<Geometry> sharing = sharing_inputs(g, problem, multiprocessors, leaning);
  return sharing ? *sharing : shaped(g, problem, multiprocessors, leaning);
}

}  // namespace netlap::cuda
