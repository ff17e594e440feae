// Which tilings of a depthwise problem are raced. A style fixes roughly the work of one thread, and
// a cost estimate then finds the shape of block that wastes least on the problem's sizes.
#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/cuda/kernels/portable/depthwise/depthwise_tiling.h"

namespace netlap::cuda {
namespace {

using Axis = DepthwiseTiling::Axis;

constexpr int64_t kRegistersPerMultiprocessor = 64 << 10;
constexpr int64_t kMostRegisters = 255;
/// What the driver keeps of the shared memory for each block.
constexpr int64_t kReservedSharedBytes = 1024;
/// A weight gradient with more sums for each thread is cut into slices.
constexpr int64_t kMostSums = 100;
/// The taps whose weights, or whose sums, a warp holds in registers for the tensor cores.
constexpr int64_t kMostTensorTaps = 56;
/// The members of a team in one product of the tensor cores.
constexpr int64_t kTensorTeam = 16;
/// Unrolling the rows of a 7x7 filter gained a tenth at 1,600 products, and lost at 2,700.
constexpr int64_t kMostUnrolledProducts = 2000;
/// A row of taps is always unrolled, and a longer one takes seconds to compile.
constexpr int64_t kMostRowProducts = 8192;

/// Upper bounds, which the problem's sizes may lower.
struct Style {
  int64_t vector;
  int64_t rows;  ///< of a thread's outputs
  int64_t columns;
  int64_t threads;
  bool uses_tensor_cores = false;
};

bool suits_tensor_cores(const DepthwiseProblem& p, const Target& target) {
  return target.features.mma_m16n8k16 && size_of(p.dtype) == 2 &&
         p.group_inputs == p.group_outputs && 8 % p.group_inputs == 0 &&
         p.output_channels() % 8 == 0 && (p.is_weight_gradient() || p.taps() <= kMostTensorTaps);
}

/// In sweeps over the layers of ConvNeXt, EfficientNet, MobileNet and ResNeXt on an H200, the best
/// of these was within a tenth of the best of about twenty styles.
std::vector<Style> usual_styles(const DepthwiseProblem& p, const Target& target) {
  constexpr int64_t kOutputsToFillMultiprocessor = 16 << 10;
  /// With fewer multiply-adds for each element moved, the memory is the limit anyway.
  constexpr int64_t kLeastTensorProducts = 6;
  const bool is_small = p.copies * p.output_positions() * p.output_channels() <
                        kOutputsToFillMultiprocessor * target.multiprocessors;
  std::vector<Style> styles = {{2, 2, 8, 128}, {2, 2, is_small ? 4 : 8, 256}};
  int64_t stride = 1;
  for (const DepthwiseProblem::Axis& axis : p.axes) stride *= axis.down * axis.up;
  if (suits_tensor_cores(p, target) &&
      p.taps() * p.group_inputs >= kLeastTensorProducts * (1 + stride)) {
    const Style second = p.group_inputs > 1 ? Style{4, 1, 8, 256, true} : Style{4, 2, 8, 128, true};
    styles.insert(styles.begin(), {{4, 1, 8, 128, true}, second});
  } else {
    styles.push_back(p.tail_bytes > 0 ? Style{4, 2, 4, 128} : Style{4, 1, 8, 128});
  }
  return styles;
}

/// The least size of a part that covers `count` in as few parts as `most` does.
int64_t even_part(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

/// Rounds toward minus infinity.
int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

Axis axis_for(const DepthwiseProblem::Axis& given, int64_t most_outputs, int64_t most_taps) {
  Axis a{given};
  if (a.down == 1 && a.up == 1) std::swap(a.phases, a.dilation);
  a.all_taps = a.taps;
  a.taps = even_part(a.taps, most_taps);
  // Every thread must see the same pattern of the zeros that `up` puts between the inputs.
  a.tile = a.up * even_part(ceil_div(a.outputs, a.phases * a.up), ceil_div(most_outputs, a.up));
  if (a.phases > 1) {
    a.start = -a.pad;
    a.reach = a.tile + a.taps - 1;
    return a;
  }
  a.start = -floor_div(a.pad, a.up);
  int64_t last = floor_div((a.tile - 1) * a.down + (a.taps - 1) * a.dilation - a.pad, a.up);
  // If one thread covers the axis, the padding is known at compile time and costs nothing.
  if (a.tile >= a.outputs && a.taps == a.all_taps && a.start < a.inputs && last >= 0) {
    a.start = std::max<int64_t>(a.start, 0);
    last = std::min(last, a.inputs - 1);
  }
  a.reach = last - a.start + 1;
  a.lead = a.start * a.up + a.pad;
  return a;
}

/// A vector holds whole groups or lies within one.
int64_t vector_for(const DepthwiseProblem& p, int64_t most) {
  int64_t vector = std::gcd(most, p.output_channels());
  while (vector % p.group_outputs != 0 && p.group_outputs % vector != 0) vector /= 2;
  return vector;
}

class Planner {
 public:
  Planner(const DepthwiseProblem& problem, const Target& target, const Style& style)
      : p_(problem), target_(target), style_(style), t_{problem} {
    t_.name = style.uses_tensor_cores
                  ? fmt::format("depthwise-mma-{}x{}-{}", style.rows, style.columns, style.threads)
                  : fmt::format("depthwise-{}x{}x{}-{}", style.rows, style.columns, style.vector,
                                style.threads);
    t_.uses_tensor_cores = style.uses_tensor_cores;
    t_.vector = vector_for(p_, style.vector);
  }

  std::optional<DepthwiseTiling> plan() {
    try_thread_tile(style_.columns);
    // A slightly narrower tile may divide the width among the threads better.
    if (t_.axes[3].tile == 8) try_thread_tile(7);
    return best_;
  }

 private:
  int64_t sums_per_tap() const { return t_.vector * p_.group_inputs; }
  int64_t thread_inputs() const { return ceil_div(t_.vector, p_.group_outputs) * p_.group_inputs; }
  int64_t thread_outputs() const { return t_.over_axes(&Axis::tile) * t_.vector; }

  /// The multiply-adds of one thread for one tile, or the cycles of its warp's tensor core.
  int64_t products() const {
    constexpr int64_t kTensorCyclesPerTap = 3;
    return t_.over_axes(&Axis::tile) / t_.over_axes(&Axis::up) * t_.over_axes(&Axis::taps) *
           (t_.uses_tensor_cores ? kTensorCyclesPerTap : sums_per_tap());
  }

  /// An estimate, which only decides how many blocks the compiler must make room for.
  int64_t registers() const {
    constexpr int64_t kAddressing = 32;
    const Axis& width = t_.axes[3];
    const int64_t taps = t_.over_axes(&Axis::taps);
    const bool is_gradient = p_.is_weight_gradient();
    int64_t arithmetic = 0;
    if (t_.uses_tensor_cores) {
      const int64_t sums = taps / width.taps * round_up(width.taps, 2) * 2;
      arithmetic = 2 * std::min<int64_t>(width.reach, 12) +
                   (is_gradient ? thread_outputs() / 2 + sums : thread_outputs() + taps);
    } else {
      // The compiler slides a window along a long row.
      arithmetic = std::min(width.reach, width.step() + 8) * thread_inputs() + thread_outputs() +
                   (is_gradient ? taps * sums_per_tap() : 2 * t_.vector);
    }
    const int64_t tail = t_.vector * p_.tail_values + thread_outputs() * p_.tail_bytes / 4;
    return round_up(kAddressing + arithmetic + tail, 8);
  }

  /// A block has whole groups and, if the channels allow, whole 16-byte copies.
  Shape lane_counts() const {
    constexpr int64_t kMostBytes = 256;
    const int64_t channels = p_.output_channels();
    const int64_t size = size_of(p_.dtype);
    const int64_t least =
        std::lcm(std::lcm(t_.vector, p_.group_outputs), std::gcd(channels, 16 / size));
    const int64_t most = std::max(least, std::min(channels, kMostBytes / size));
    Shape counts;
    for (int64_t block = least; block <= most; block += least) {
      // Blocks that serve several problems must not overhang the channels.
      if (p_.copies == 1 || channels % block == 0) counts.push_back(block / t_.vector);
    }
    return counts;
  }

  void try_thread_tile(int64_t columns) {
    const Shape most_outputs = {1, 1, style_.rows, columns};
    int64_t most_taps = p_.taps();
    if (p_.is_weight_gradient()) {
      most_taps = t_.uses_tensor_cores ? kMostTensorTaps : kMostSums / sums_per_tap();
    }
    for (size_t i = t_.axes.size(); i-- > 0;) {
      t_.axes[i] = axis_for(p_.axes[i], most_outputs[i], std::max<int64_t>(most_taps, 1));
      most_taps /= t_.axes[i].taps;
    }
    t_.is_unrolled = products() <= kMostUnrolledProducts;
    const int64_t row_products = products() / (t_.axes[1].taps * t_.axes[2].taps);
    if (registers() > kMostRegisters || row_products > kMostRowProducts) return;
    for (const int64_t lanes : lane_counts()) {
      t_.lanes = lanes;
      try_blocks(t_.axes.size() - 1, style_.threads / lanes);
    }
  }

  /// Tries the ways to arrange up to `most` threads along the axes up to number `last`.
  void try_blocks(size_t last, int64_t most) {
    Axis& axis = t_.axes[last];
    const int64_t tiles = axis.thread_tiles();
    for (int64_t threads = std::min(most, t_.uses_tensor_cores ? 2 * tiles : tiles); threads > 0;) {
      axis.threads = t_.uses_tensor_cores
                         ? static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(threads)))
                         : even_part(tiles, threads);
      if (last == 0) {
        consider();
        threads = axis.threads / 2;
      } else {
        try_blocks(last - 1, most / axis.threads);
        threads = axis.threads * 7 / 8;
      }
    }
  }

  int64_t resident_blocks() const {
    constexpr int64_t kMostBlocks = 16;
    // Each of a multiprocessor's four schedulers has a quarter of the registers.
    const int64_t warps = std::min<int64_t>(kRegistersPerMultiprocessor / (128 * registers()) * 4,
                                            target_.limits.threads_per_multiprocessor / 32);
    return std::min({kMostBlocks, warps / ceil_div(t_.threads(), 32),
                     target_.limits.shared_bytes_per_multiprocessor /
                         (t_.shared_bytes() + kReservedSharedBytes)});
  }

  /// One block for each tile if all fit on the GPU at once; else as many blocks as fit.
  void share_out_tiles() {
    const int64_t fixed = t_.fixed_blocks();
    t_.splits = t_.tiles();
    t_.resident_blocks = resident_blocks();
    if (fixed * t_.splits <= t_.resident_blocks * target_.multiprocessors) return;
    t_.splits = 1;
    t_.resident_blocks = resident_blocks();
    const int64_t slots = t_.resident_blocks * target_.multiprocessors;
    // If one wave would leave much of the GPU idle, several waves even the load out.
    const bool fills_one_wave = slots / fixed * fixed * 5 >= slots * 4;
    t_.splits = std::clamp<int64_t>(fills_one_wave ? slots / fixed : ceil_div(3 * slots, fixed), 1,
                                    t_.tiles());
  }

  /// The instruction slots that the busiest multiprocessor spends, with traffic counted as slots.
  int64_t cost() const {
    constexpr int64_t kPerTile = 100;  // for each thread
    constexpr int64_t kPerResult = 4;
    constexpr int64_t kPerByte = 2;
    constexpr int64_t kPerWeight = 16;
    const int64_t size = size_of(p_.dtype);
    // Short runs of channels, and runs that end within a sector, use the memory badly.
    const auto traffic = [&](int64_t positions, int64_t channels, int64_t all_channels) {
      const int64_t bytes = channels * size;
      return kPerByte * positions * (channels == all_channels ? bytes : round_up(bytes, 32) + 32);
    };
    const int64_t per_thread =
        kPerTile + products() + kPerResult * thread_outputs() +
        t_.over_axes(&Axis::reach) * (1 + (t_.uses_tensor_cores ? 0 : thread_inputs()));
    // Blocks ran up to a fifth slower if their warps did not divide among the four schedulers.
    const int64_t threads = (round_up(t_.threads(), 32) + 2 * round_up(t_.threads(), 128)) / 3;
    const int64_t per_tile =
        std::max(threads, style_.threads * 3 / 4) * per_thread +
        traffic(t_.over_axes(&Axis::block_inputs), t_.block_inputs(), p_.input_channels()) +
        traffic(t_.over_axes(&Axis::block_outputs), t_.block_outputs(), p_.output_channels());
    const int64_t per_block = kPerWeight * p_.taps() * p_.group_inputs * t_.block_outputs();
    const int64_t total =
        ceil_div(t_.fixed_blocks() * t_.tiles(), target_.multiprocessors) * per_tile +
        ceil_div(t_.fixed_blocks() * t_.splits, target_.multiprocessors) * per_block;
    // A block that is alone on its multiprocessor leaves it idle at each barrier.
    return t_.resident_blocks == 1 ? total * 5 / 4 : total;
  }

  void consider() {
    if (t_.uses_tensor_cores && t_.team() < kTensorTeam) return;
    share_out_tiles();
    if (t_.resident_blocks == 0 || t_.shared_bytes() > target_.limits.shared_bytes_per_block)
      return;
    if (const int64_t estimate = cost(); !best_ || estimate < best_cost_) {
      best_ = t_;
      best_cost_ = estimate;
    }
  }

  const DepthwiseProblem& p_;
  const Target& target_;
  Style style_;
  DepthwiseTiling t_;
  std::optional<DepthwiseTiling> best_;
  int64_t best_cost_ = 0;
};

std::string text_of(const DepthwiseTiling& tiling) {
  Code code;
  tiling.declare(code);
  return code.text();
}

}  // namespace

std::vector<DepthwiseTiling> depthwise_tilings(const DepthwiseProblem& problem,
                                               const Target& target, int64_t vector) {
  std::vector<DepthwiseTiling> tilings;
  const auto add = [&](const Style& style) {
    std::optional<DepthwiseTiling> tiling = Planner(problem, target, style).plan();
    if (!tiling || (vector != 0 && tiling->vector != vector)) return;
    if (std::ranges::find(tilings, text_of(*tiling), text_of) == tilings.end()) {
      tilings.push_back(std::move(*tiling));
    }
  };
  if (vector != 0) {
    add({vector, 1, 4, 128});
    return tilings;
  }
  for (const Style& style : usual_styles(problem, target)) add(style);
  // Large strides or groups can leave no room for the usual tiles.
  if (tilings.empty()) add({1, 1, 2, 256});
  return tilings;
}

}  // namespace netlap::cuda
