// Interprets a Fused kernel a tile at a time: each step is one vectorised loop over a tile that
// stays in the first-level cache.
#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "ops/cpu/lanes.h"
#include "ops/cpu/offers.h"
#include "ops/launch/loop_nest.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kTileElements = 1024;

/// What one pass over the reduced axes computes, and where its results go.
struct Pass {
  std::vector<bool> needed;
  std::vector<int> reductions;  ///< steps
  std::vector<int> outputs;
};

/// The loops, of which two span a tile: `rows` and `columns`, the innermost.
struct Schedule {
  Fused fused;
  std::vector<Loop> loops;
  size_t rows = 0;
  size_t columns = 0;
  Shape extent;  ///< of a tile, on each loop
  std::vector<Pass> passes;
  Pass reduced_outputs;
  // For each step.
  std::vector<ApplyLanes> appliers;
  /// It follows from reductions alone, as a norm's scale does, so it is computed once for each
  /// result.
  std::vector<bool> is_reduced;
  /// Something reads it at each element of a tile.
  std::vector<bool> is_spread;

  explicit Schedule(const Call& call) : fused(*call.op.as<Fused>()), loops(loop_nest(call)) {
    choose_tile();
    list_passes(call);
    find_reduced_steps();
    for (const Step& step : fused.steps) {
      const bool applies = step.kind == Step::Kind::Apply;
      const int last = applies ? step.args[info_of(step.fn).arity - 1] : -1;
      appliers.push_back(applies ? applier(step.fn, fused.steps[last].dtype, step.dtype) : nullptr);
    }
  }

  /// The number of tiles along each loop that is reduced, or kept, and 1 along the others.
  Shape tile_counts(bool reduced) const {
    Shape counts;
    for (size_t i = 0; i < loops.size(); ++i) {
      counts.push_back(loops[i].reduced == reduced ? ceil_div(loops[i].size, extent[i]) : 1);
    }
    return counts;
  }

 private:
  void choose_tile() {
    // With reductions a tile spans one kept and one reduced loop; a unit loop fills in if need be.
    const bool rows_reduced = !fused.axes.empty() && !loops.back().reduced;
    const size_t operands = loops.back().strides.size();
    loops.insert(loops.begin(),
                 {1, rows_reduced, Shape(operands), std::vector<std::optional<Padding>>(operands)});
    columns = loops.size() - 1;
    for (rows = columns - 1; loops[rows].reduced != rows_reduced;) --rows;
    extent.assign(loops.size(), 1);
    const int64_t share = round_up(ceil_div(loops[columns].size, thread_count()), 16);
    extent[columns] =
        std::min({loops[columns].size, kTileElements, rows_reduced ? share : INT64_MAX});
    extent[rows] = std::min(loops[rows].size, kTileElements / extent[columns]);
  }

  void list_passes(const Call& call) {
    const std::vector<int> before = fused.passes_before();
    passes.resize(std::ranges::max(before) + 1);
    for (int step = 0; step < std::ssize(before); ++step) {
      if (fused.steps[step].kind != Step::Kind::Reduce) continue;
      passes[before[step] - 1].reductions.push_back(step);
    }
    // Full-size outputs wait for the last pass, since one may overwrite an input.
    const auto is_late = [&](int output) {
      return call.outputs[output].shape == fused.shape &&
             before[fused.results[output]] + 1 == std::ssize(passes);
    };
    const Axes outputs = all_axes(std::ssize(call.outputs));
    if (std::ranges::none_of(outputs, is_late) && passes.size() > 1) passes.pop_back();
    for (int output = 0; output < std::ssize(outputs); ++output) {
      const bool full = call.outputs[output].shape == fused.shape;
      (full ? passes.back() : reduced_outputs).outputs.push_back(output);
    }
    for (Pass& pass : passes) find_needed(pass);
    find_needed(reduced_outputs);
  }

  void find_reduced_steps() {
    is_spread.resize(fused.steps.size());
    for (const int result : fused.results) is_spread[result] = true;
    for (const Step& step : fused.steps) {
      const auto reads = [&](auto holds) {
        return std::ranges::any_of(step.args, [&](int arg) { return arg >= 0 && holds(arg); });
      };
      const bool follows =
          step.kind == Step::Kind::Apply && reads([&](int arg) { return is_reduced[arg]; }) &&
          !reads([&](int arg) {
            return !is_reduced[arg] && fused.steps[arg].kind != Step::Kind::Literal;
          });
      is_reduced.push_back(follows || step.kind == Step::Kind::Reduce);
      for (const int arg : step.args) {
        if (arg >= 0 && !follows) is_spread[arg] = true;
      }
    }
  }

  void find_needed(Pass& pass) const {
    std::vector<int> roots;
    for (const int step : pass.reductions) roots.push_back(fused.steps[step].args[0]);
    for (const int output : pass.outputs) roots.push_back(fused.results[output]);
    pass.needed = fused.needed_for(roots);
  }
};

/// One thread's work on one launch.
class Interpreter {
 public:
  Interpreter(const Schedule& schedule, const KernelArgs& args)
      : s_(schedule),
        args_(args),
        at_(schedule.loops.size()),
        values_(schedule.fused.steps.size()),
        loaded_(values_.size()),
        is_current_(values_.size()) {
    thread_local std::vector<uint64_t> scratch;
    scratch.resize(std::max<size_t>(scratch.size(), 2 * values_.size() * kTileElements + 8));
    // Lanes start on a cache line, or else every wide vector would straddle two.
    scratch_ = scratch.data() + (64 - reinterpret_cast<uintptr_t>(scratch.data()) % 64) / 8;
  }

  /// Runs the tiles numbered [begin, end) along the kept loops.
  void run(int64_t begin, int64_t end) {
    const Shape counts = s_.tile_counts(false);
    const Shape reduced_counts = s_.tile_counts(true);
    Shape kept(counts.size());
    for (int64_t i = std::ssize(counts) - 1, rest = begin; i >= 0; rest /= counts[i--]) {
      kept[i] = rest % counts[i];
    }
    Shape reduced(counts.size());
    for (int64_t tile = begin; tile < end; ++tile, advance(kept, counts)) {
      forget_values();
      for (const Pass& pass : s_.passes) run_pass(pass, kept, reduced, reduced_counts);
      if (s_.reduced_outputs.outputs.empty()) continue;
      forget_values();
      move_to(kept, reduced);
      (columns_reduced() ? columns_ : rows_) = 1;
      evaluate(s_.reduced_outputs);
    }
  }

 private:
  using Loaded = std::tuple<const void*, int64_t, int64_t>;

  bool columns_reduced() const { return s_.loops[s_.columns].reduced; }
  void* lanes(int step) const { return scratch_ + int64_t{2} * step * kTileElements; }
  void* totals(int step) const { return scratch_ + (int64_t{2} * step + 1) * kTileElements; }

  void forget_values() { std::ranges::fill(is_current_, 0); }

  void move_to(const Shape& kept, const Shape& reduced) {
    for (size_t i = 0; i < at_.size(); ++i) at_[i] = (kept[i] + reduced[i]) * s_.extent[i];
    rows_ = std::min(s_.extent[s_.rows], s_.loops[s_.rows].size - at_[s_.rows]);
    columns_ = std::min(s_.extent[s_.columns], s_.loops[s_.columns].size - at_[s_.columns]);
  }

  void run_pass(const Pass& pass, const Shape& kept, Shape& reduced, const Shape& counts) {
    const auto folder_of = [&](int i) {
      return folder(s_.fused.steps[i].fn, s_.fused.steps[i].dtype);
    };
    const int64_t width = s_.extent[columns_reduced() ? s_.rows : s_.columns];
    for (const int step : pass.reductions) folder_of(step).begin(totals(step), width);
    // If one tile holds all that is reduced, later passes use what the earlier ones have computed.
    const bool has_more_tiles = element_count(counts) > 1;
    do {
      if (has_more_tiles) forget_values();
      move_to(kept, reduced);
      evaluate(pass);
      for (const int step : pass.reductions) {
        folder_of(step).fold(values_[s_.fused.steps[step].args[0]], {rows_, columns_},
                             columns_reduced(), totals(step));
      }
    } while (advance(reduced, counts));
    for (const int step : pass.reductions) {
      folder_of(step).end(totals(step), lanes(step), width);
      std::memcpy(totals(step), lanes(step), width * sizeof(uint64_t));
    }
  }

  void evaluate(const Pass& pass) {
    for (int i = 0; i < std::ssize(values_); ++i) {
      if (!pass.needed[i] || is_current_[i]) continue;
      values_[i] = compute(i, pass.outputs.size() <= 1);
      is_current_[i] = s_.fused.steps[i].kind != Step::Kind::Load;
    }
    for (const int output : pass.outputs) {
      const size_t operand = args_.inputs.size() + output;
      const int step = s_.fused.results[output];
      const DType dtype = s_.fused.steps[step].dtype;
      auto* memory = static_cast<std::byte*>(args_.outputs[output]);
      storer(dtype)(values_[step], tile_of(operand), memory + offset_of(operand) * size_of(dtype));
    }
  }

  /// With `borrow`, a load may give the operand's own memory, which a store could then change.
  const void* compute(int index, bool borrow) {
    const Step& step = s_.fused.steps[index];
    void* result = lanes(index);
    if (step.kind == Step::Kind::Load) return load(index, borrow);
    if (step.kind == Step::Kind::Literal) {
      if (!holds(index, &step.bits))
        loader(widened(step.dtype))(&step.bits, {1, rows_ * columns_}, result);
      return result;
    }
    const bool is_reduced = s_.is_reduced[index];
    if (step.kind == Step::Kind::Apply) {
      std::array<const void*, 3> args{};
      for (size_t i = 0; i < 3 && step.args[i] >= 0; ++i) {
        args[i] = is_reduced && s_.is_reduced[step.args[i]] ? totals(step.args[i])
                                                            : values_[step.args[i]];
      }
      const int64_t count = !is_reduced ? rows_ * columns_ : columns_reduced() ? rows_ : columns_;
      if (!s_.appliers[index](args, is_reduced ? totals(index) : result, count))
        *args_.fault = Fault::DivisionByZero;
    }
    if (is_reduced && s_.is_spread[index]) {
      const int64_t down = columns_reduced() ? 1 : 0;
      loader(widened(step.dtype))(totals(index), {rows_, columns_, down, 1 - down}, result);
    }
    return result;
  }

  /// Whether the step's lanes have this tile from last time, as those of a broadcast operand do.
  /// If not, the caller must load it.
  bool holds(int step, const void* memory) {
    const Loaded wanted{memory, rows_, columns_};
    return std::exchange(loaded_[step], wanted) == wanted;
  }

  const void* load(int index, bool borrow) {
    const Step& step = s_.fused.steps[index];
    void* result = lanes(index);
    const auto* memory = static_cast<const std::byte*>(args_.inputs[step.operand]);
    if (!s_.fused.paddings[step.operand].empty()) {
      load_padded(step, memory, static_cast<std::byte*>(result));
      return result;
    }
    memory += offset_of(step.operand) * size_of(step.dtype);
    const Tile tile = tile_of(step.operand);
    const bool gapless = tile.column_stride == 1 && (rows_ == 1 || tile.row_stride == columns_);
    if (borrow && gapless && size_of(step.dtype) == size_of(widened(step.dtype))) return memory;
    if (!holds(index, memory)) loader(step.dtype)(memory, tile, result);
    return result;
  }

  void load_padded(const Step& step, const std::byte* memory, std::byte* result) const {
    const int64_t lane = size_of(widened(step.dtype));
    std::memset(result, 0, rows_ * columns_ * lane);
    const Loop& inner = s_.loops[s_.columns];
    const Padding along = inner.paddings[step.operand].value_or(Padding{0, 1, inner.size});
    const auto elements_before = [&](int64_t position) {
      return std::min(ceil_div(std::max<int64_t>(position - along.start, 0), along.step),
                      along.size);
    };
    const int64_t first = elements_before(at_[s_.columns]);
    const int64_t count = elements_before(at_[s_.columns] + columns_) - first;
    const int64_t stride = inner.strides[step.operand];
    for (int64_t row = 0; row < rows_ && count > 0; ++row) {
      const std::optional<int64_t> offset = padded_row_offset(step.operand, row);
      if (!offset) continue;
      const int64_t run = along.step == 1 ? count : 1;
      for (int64_t i = first; i < first + count; i += run) {
        const int64_t column = along.start + i * along.step - at_[s_.columns];
        loader(step.dtype)(memory + (*offset + i * stride) * size_of(step.dtype),
                           {1, run, 0, stride}, result + (row * columns_ + column) * lane);
      }
    }
  }

  /// Nothing if the whole row is padding.
  std::optional<int64_t> padded_row_offset(size_t operand, int64_t row) const {
    int64_t offset = 0;
    for (size_t i = 0; i < s_.columns; ++i) {
      int64_t position = at_[i] + (i == s_.rows ? row : 0);
      if (const std::optional<Padding>& padding = s_.loops[i].paddings[operand]) {
        position -= padding->start;
        if (position < 0 || position % padding->step != 0) return std::nullopt;
        position /= padding->step;
        if (position >= padding->size) return std::nullopt;
      }
      offset += position * s_.loops[i].strides[operand];
    }
    return offset;
  }

  int64_t offset_of(size_t operand) const {
    int64_t offset = 0;
    for (size_t i = 0; i < at_.size(); ++i) offset += at_[i] * s_.loops[i].strides[operand];
    return offset;
  }

  Tile tile_of(size_t operand) const {
    return {rows_, columns_, s_.loops[s_.rows].strides[operand],
            s_.loops[s_.columns].strides[operand]};
  }

  const Schedule& s_;
  const KernelArgs& args_;
  Shape at_;  ///< where the tile starts, on each loop
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  std::vector<const void*> values_;
  std::vector<Loaded> loaded_;
  std::vector<uint8_t> is_current_;  ///< whether a step's value is that for the present tile
  uint64_t* scratch_;
};

class FusedKernel final : public Kernel {
 public:
  explicit FusedKernel(const Call& call)
      : schedule_(call), tiles_(element_count(schedule_.tile_counts(false))) {}

  void launch(const KernelArgs& args) override {
    const int64_t grain = ceil_div(16384 * tiles_, element_count(schedule_.fused.shape));
    parallel_for(tiles_, grain,
                 [&](int64_t begin, int64_t end) { Interpreter(schedule_, args).run(begin, end); });
  }

 private:
  Schedule schedule_;
  int64_t tiles_;
};

}  // namespace

void offer_fused(const Call& call, std::vector<Engine>& engines) {
  if (!call.op.as<Fused>()) return;
  engines.push_back({"fused", [call] { return std::make_shared<FusedKernel>(call); }});
}

}  // namespace netlap::cpu
