// A depthwise or small-group convolution, or its data gradient, whose results go straight into a
// fused kernel's loop. A convolution on its own gets a tail that only stores.
#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/portable/depthwise/depthwise_tiling.h"
#include "ops/primitives/chained.h"

namespace netlap::cuda {
namespace {

/// The positions that the tail's reductions keep apart, such as the images of a squeeze-and-excite
/// mean. Nothing if it reduces the channels, or keeps an axis inside a reduced one.
std::optional<int64_t> kept_positions(const FusedProblem& tail) {
  if (!tail.reduces()) return 1;
  const std::span loops = std::span(tail.loops).first(tail.loops.size() - 1);
  if (tail.loops.back().reduced || !std::ranges::is_sorted(loops, {}, &Loop::reduced)) return {};
  int64_t kept = 1;
  for (const Loop& loop : loops) kept *= loop.reduced ? 1 : loop.size;
  return kept;
}

void count_tail_operands(const FusedProblem& tail, DepthwiseProblem& problem) {
  const std::span positions = std::span(tail.loops).first(tail.loops.size() - 1);
  for (const Step& step : tail.fused.steps) {
    if (step.kind == Step::Kind::Reduce) ++problem.tail_values;
    if (step.kind != Step::Kind::Load || tail.tiled_operand == step.operand) continue;
    const auto moves = [&](const Loop& loop) { return loop.strides[step.operand] != 0; };
    if (std::ranges::any_of(positions, moves)) {
      problem.tail_bytes += size_of(step.dtype);
    } else if (moves(tail.loops.back())) {
      ++problem.tail_values;
    }
  }
}

Geometry geometry_of(const DepthwiseTiling& tiling, const FusedProblem& tail) {
  const DepthwiseProblem& p = tiling.problem;
  const int64_t results = tiling.over_axes(&DepthwiseTiling::Axis::tile);
  Geometry g{.width = tiling.vector,
             .fixed_count = p.copies * p.output_channels() / tiling.vector,
             .walk_count = p.output_positions(),
             .fixed_threads = tiling.lanes,
             .team = tiling.team(),
             .splits = tiling.splits,
             .trips = results,
             .batch = results};
  for (const Loop& loop : tail.loops) g.is_fixed.push_back(tail.reduces() && !loop.reduced);
  g.is_fixed.back() = true;
  return g;
}

/// Declares the `tiles` that the tail takes its input from.
std::string opening_of(const DepthwiseTiling& tiling, const Epilogue& epilogue, DType result) {
  const DepthwiseProblem& p = tiling.problem;
  const auto input = [](bool is_there, size_t number) {
    return is_there ? fmt::format("in{}", number) : "nullptr";
  };
  const auto of_copy = [&](int64_t elements) {
    return p.copies == 1 ? ""
                         : fmt::format(" + blockIdx.x / {} % {} * {}LL", tiling.channel_blocks(),
                                       p.copies, elements);
  };
  Code code;
  tiling.declare(code);
  code.line(
      "struct Activation {{ float operator()(float v) const {{ return {}(v); }} }};",
      epilogue.activation ? fmt::format("scalar::{}", info_of(*epilogue.activation).name) : "");
  if (size_of(p.dtype) == 2) code.line("namespace scalar = netlap::fast_math;");
  code.line("using Sums = netlap::depthwise::{}Sums<Tiling>;",
            tiling.uses_tensor_cores ? "Mma" : "Fma");
  code.line("netlap::depthwise::Convolution<Tiling, Sums, {}, Activation> tiles(", name_of(result));
  code.line("    in0{}, in1, {}, {}{}, blockIdx.x % {}, blockIdx.x / {});",
            of_copy(p.input_positions() * p.input_channels()),
            input(epilogue.bias, Epilogue::bias_input()),
            input(epilogue.residual, epilogue.residual_input()),
            epilogue.residual ? of_copy(p.output_positions() * p.output_channels()) : "",
            tiling.channel_blocks(), tiling.fixed_blocks());
  return code.text();
}

}  // namespace

void offer_depthwise(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* chained = call.op.as<Chained>();
  std::optional<DepthwiseProblem> problem = DepthwiseProblem::of(chained ? chained->product : call);
  if (!problem || problem->is_weight_gradient()) return;
  const Chained op = chained ? *chained : with_storing_tail(call);
  std::optional<FusedProblem> tail = chained_tail(op, problem->output_channels());
  const std::optional<int64_t> kept = tail ? kept_positions(*tail) : std::nullopt;
  if (!kept || (*kept > 1 && *kept != problem->axes[0].outputs)) return;
  if (*kept > 1) {
    problem->copies = *kept;
    problem->axes[0] = {};
  }
  count_tail_operands(*tail, *problem);
  // Statistics must be those of the values as they are stored. Other tails can save the rounding.
  const DType result = tail->reduces() ? problem->dtype : DType::F32;
  tail->take_tiles_from_registers(result);

  const int64_t vector = tail->fused.packed.empty() ? 0 : 8;  // the bits of a byte
  const Epilogue epilogue = ConvProblem::of(op.product)->epilogue;
  for (const DepthwiseTiling& tiling : depthwise_tilings(*problem, target, vector)) {
    OwnKernel kernel = fused_stages(call, *tail, geometry_of(tiling, *tail), target,
                                    opening_of(tiling, epilogue, result));
    kernel.name = tiling.name;
    kernel.tensor_cores = tiling.uses_tensor_cores;
    Stage& stage = kernel.stages.front();
    name_after_product(stage, "depthwise", chained != nullptr);
    stage.includes = {"depthwise_conv.cuh", "fast_math.cuh"};
    tiling.fill_in(stage);
    kernels.push_back(std::move(kernel));
  }
}

}  // namespace netlap::cuda
