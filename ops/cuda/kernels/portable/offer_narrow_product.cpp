// See narrow_product.cuh. A product on its own gets a tail that only stores.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/codegen/windowed_product.h"
#include "ops/cuda/kernels/pipeline/tile_epilogue.h"
#include "ops/primitives/chained_prologue.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kLanesOfRow = 4;

bool suits(const WindowedProduct& p, const Call& call) {
  /// From this many channels on both sides, the libraries' tiles are full.
  constexpr int64_t kWide = 64;
  /// Each block of 32 columns reads all of a again, and each block of rows the weights.
  constexpr int64_t kMostWeights = 16384;
  constexpr int64_t kFewestRows = 1024;
  const GemmProblem& g = p.gemm;
  return g.is_unscaled_float() && is_16_bit_float(g.types.result) && p.channels() % 4 == 0 &&
         g.a.leading % 4 == 0 && call.inputs[0].alignment() >= 16 &&
         std::min(p.channels(), g.c.columns) < kWide && p.groups == 1 &&
         p.taps * p.channels() * round_up(g.c.columns, 32) <= kMostWeights &&
         g.c.rows >= kFewestRows && g.c.rows <= 1 << 30 && g.b.leading <= kMostWeights;
}

/// Whether the prologue only rounds row-major images, and pads their few channels to `channels`.
bool only_interleaves(const ChainedPrologue& op, int64_t channels) {
  const Fused& work = *op.prologue.op.as<Fused>();
  const View& images = op.prologue.inputs[0];
  const View& result = op.prologue.outputs[0];
  const auto is_plain = [&](const Step& step) {
    return step.kind == Step::Kind::Load ||
           (step.kind == Step::Kind::Apply && step.fn == Fn::Cast && step.dtype == result.dtype);
  };
  const auto stays_in_place = [](const Padding& padding) {
    return padding.start == 0 && padding.step == 1;
  };
  Shape padded = images.shape;
  if (padded.size() < 3 || padded[1] > channels) return false;
  padded[1] = channels;
  return channels <= 8 && op.prologue.inputs.size() == 1 && result == op.product.inputs[0] &&
         padded == result.shape && images.is_dense(all_axes(images.rank())) &&
         (images.dtype == DType::F32 || images.dtype == result.dtype) &&
         std::ranges::all_of(work.steps, is_plain) &&
         std::ranges::all_of(work.paddings[0], stays_in_place);
}

class Planner {
 public:
  Planner(const Call& call, const WindowedProduct& product, TileEpilogue epilogue,
          const Target& target)
      : call_(call),
        p_(product),
        gemm_(product.gemm),
        epilogue_(std::move(epilogue)),
        target_(target),
        result_(epilogue_.take_from_registers(gemm_)),
        depth_(p_.taps * p_.channels()),
        unit_(depth_ > 16 && p_.channels() % 8 == 0 && gemm_.a.leading % 8 == 0 ? 8 : 4),
        width_(gemm_.c.columns <= 16 && epilogue_.tail.fused.packed.empty() ? 4 : 8) {}

  bool loads_whole_pixels() const { return unit_ == p_.channels(); }

  /// If the only output is a dense matrix of the product's type.
  bool suits_whole_rows() const {
    constexpr int64_t kMostDepth = 64;
    const FusedProblem& tail = epilogue_.tail;
    const int64_t columns = gemm_.c.columns;
    return columns > part_columns() && depth_ <= kMostDepth && !tail.reduces() &&
           call_.outputs.size() == 1 && call_.outputs[0].dtype == gemm_.types.a &&
           call_.outputs[0].alignment() >= 16 && row_pitch(tail, tail.inputs) == columns &&
           whole_rows_fit(2);
  }

  OwnKernel kernel(std::string name, bool takes_whole_rows, bool has_tail) const {
    const bool reads_planes = call_.op.as<ChainedPrologue>() != nullptr;
    const View& source = call_.inputs[0];
    const Geometry g = geometry(takes_whole_rows);
    const int64_t parts = takes_whole_rows ? g.fixed_blocks() : 1;
    Code code;
    code.declare_constants(
        "Shape", {{"kRows", gemm_.c.rows},
                  {"kColumns", gemm_.c.columns},
                  {"kChannels", p_.channels()},
                  {"kPlanes", reads_planes ? source.shape[1] : 0},
                  // Of the planes, or else of the pixels.
                  {"kPitch", reads_planes ? element_count(spatial(source.shape)) : gemm_.a.leading},
                  {"kChannelStride", gemm_.b.row_stride()},
                  {"kColumnStride", gemm_.b.column_stride()},
                  {"kTapStride", p_.tap_stride},
                  {"kReversesTaps", p_.reverses_taps},
                  {"kUnit", unit_},
                  {"kWidth", width_},
                  {"kResults", g.batch},
                  {"kThreads", kThreads},
                  {"kTakesWholeRows", takes_whole_rows},
                  {"kParts", parts},
                  {"kColumnBlocks", g.fixed_blocks() / parts},
                  {"kSplits", g.splits}});
    code.line("namespace scalar = netlap::fast_math;");
    code.line("netlap::NarrowProduct<{}, {}, {}, Shape, {}> tiles(in0, in1, {}, {});",
              name_of(gemm_.types.a), name_of(source.dtype), name_of(result_),
              window_text(p_.window), gemm_.epilogue.bias ? "in2" : "nullptr",
              takes_whole_rows ? "out0" : "nullptr");

    FusedProblem tail = epilogue_.tail;
    tail.overwrites_tile = takes_whole_rows;
    OwnKernel kernel = fused_stages(call_, tail, g, target_, code.text());
    kernel.name = std::move(name);
    kernel.tensor_cores = true;
    Stage& stage = kernel.stages.front();
    name_after_product(stage, "narrow", has_tail);
    stage.blocks /= parts;
    stage.includes = {"narrow_product.cuh", "fast_math.cuh"};
    // After the last tile, a tail's partial sums take up to 8 bytes a column for each warp.
    stage.shared_bytes = static_cast<int>(
        takes_whole_rows ? whole_rows_bytes(g.batch)
                         : part_columns() * std::max(2 * padded_depth(), kThreads / 32 * 8));
    return kernel;
  }

 private:
  int64_t part_columns() const { return kLanesOfRow * width_; }
  int64_t padded_depth() const { return round_up(depth_, kLanesOfRow * unit_); }

  /// The shared memory for all the weights, the bias and a tile of the result.
  int64_t whole_rows_bytes(int64_t batch) const {
    const int64_t columns = gemm_.c.columns;
    return round_up(columns, part_columns()) * (2 * padded_depth() + size_of(DType::F32)) +
           kThreads / kLanesOfRow * batch * 2 * columns;
  }

  /// Two blocks must fit a multiprocessor, and leave some of it to the L1 cache.
  bool whole_rows_fit(int64_t batch) const {
    return 5 * whole_rows_bytes(batch) <= 2 * target_.limits.shared_bytes_per_multiprocessor;
  }

  Geometry geometry(bool takes_whole_rows) const {
    /// Of a thread's 128. The rest hold addresses, weights and the loads of the next chunk.
    constexpr int64_t kRegistersForRows = 80;
    Geometry g{.is_fixed = std::vector<bool>(epilogue_.tail.loops.size()),
               .width = width_,
               .fixed_count = gemm_.c.columns / width_,
               .walk_count = gemm_.c.rows,
               .fixed_threads = kLanesOfRow,
               .team = kThreads / kLanesOfRow,
               .batch = 8,
               .block_per_tile = takes_whole_rows};
    g.is_fixed.back() = true;
    const int64_t held = takes_whole_rows ? padded_depth() / kLanesOfRow : unit_;
    const auto registers = [&] {
      return g.batch * (width_ + held / 2) + epilogue_.prefetch_registers(g) +
             epilogue_.column_registers(g);
    };
    const auto fits = [&] {
      return registers() <= kRegistersForRows && (!takes_whole_rows || whole_rows_fit(g.batch));
    };
    while (g.batch > 2 && !fits()) g.batch /= 2;
    g.trips = g.batch;
    const int64_t blocks = g.blocks_per_multiprocessor * target_.multiprocessors;
    g.splits = std::clamp<int64_t>(blocks / (takes_whole_rows ? 1 : g.fixed_blocks()), 1,
                                   ceil_div(gemm_.c.rows, g.team * g.batch));
    return g;
  }

  const Call& call_;
  const WindowedProduct& p_;
  const GemmProblem& gemm_;
  TileEpilogue epilogue_;
  const Target& target_;
  DType result_;
  int64_t depth_;
  int64_t unit_;
  int64_t width_;
};

}  // namespace

void offer_narrow_product(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* with_prologue = call.op.as<ChainedPrologue>();
  const Call& rest = with_prologue ? with_prologue->product : call;
  const auto* chained = rest.op.as<Chained>();
  const Call& product = chained ? chained->product : rest;
  const std::optional<WindowedProduct> p = WindowedProduct::of(product);
  if (!target.features.mma_m16n8k16 || !p || !suits(*p, product)) return;
  if (with_prologue && (p->window.empty() || !only_interleaves(*with_prologue, p->channels())))
    return;
  const Chained op = chained ? *chained : with_storing_tail(product);
  const std::optional<TileEpilogue> epilogue = TileEpilogue::of(op, p->gemm);
  if (!epilogue) return;
  const Planner planner(call, *p, *epilogue, target);
  const auto offer = [&](const char* name, bool takes_whole_rows) {
    kernels.push_back(planner.kernel(name, takes_whole_rows, chained != nullptr));
  };
  if (with_prologue) {
    if (planner.loads_whole_pixels()) offer("mma-narrow-planes", false);
    return;
  }
  offer("mma-narrow", false);
  if (planner.suits_whole_rows()) offer("mma-narrow-rows", true);
}

}  // namespace netlap::cuda
