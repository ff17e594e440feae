// The weight gradient of a depthwise or small-group convolution, in two deterministic stages.
#include "ops/cuda/codegen/fused_stages.h"
#include "ops/cuda/kernels/portable/depthwise/depthwise_tiling.h"

namespace netlap::cuda {
namespace {

/// Adds up the blocks' partial sums, and transposes them into the filter's layout.
Stage sum_of_partials(const Call& call, const DepthwiseTiling& tiling, const Target& target) {
  const int64_t channels = tiling.problem.output_channels();
  const int64_t rows = call.outputs[0].count() / channels;
  const auto loop = [](int64_t size, bool reduced, Shape strides) {
    return Loop{size, reduced, std::move(strides), {std::nullopt, std::nullopt}};
  };
  const View& dw = call.outputs[0];
  FusedProblem sum{.loops = {loop(tiling.splits, true, {rows * channels, 0}),
                             loop(rows, false, {channels, 1}), loop(channels, false, {1, rows})},
                   .operands = {{"(const f32*)workspace", DType::F32, kBufferAlignment},
                                {"out0", dw.dtype, dw.alignment(), true}},
                   .inputs = 1,
                   .may_split = false};
  sum.fused.steps = {{.operand = 0},
                     {.kind = Step::Kind::Reduce, .fn = Fn::Add, .args = {0, -1, -1}}};
  sum.fused.results = {1};
  Stage stage =
      fused_stages(call, sum, Geometry::choose(sum, target.multiprocessors), target).stages[0];
  stage.name = "netlap_finish_reduction";
  return stage;
}

}  // namespace

void offer_depthwise_weight_gradient(const Call& call, const Target& target,
                                     std::vector<OwnKernel>& kernels) {
  const std::optional<DepthwiseProblem> problem = DepthwiseProblem::of(call);
  if (!problem || !problem->is_weight_gradient()) return;
  for (const DepthwiseTiling& tiling : depthwise_tilings(*problem, target)) {
    Code code;
    tiling.declare(code);
    code.line("using Gradients = netlap::depthwise::{}Gradients<Tiling>;",
              tiling.uses_tensor_cores ? "Mma" : "Fma");
    code.line(
        "netlap::depthwise::WeightGradient<Tiling, Gradients>().run(in0, in1, (f32*)workspace);");
    Stage partials{.name = "netlap_depthwise_weight_gradient",
                   .body = code.text(),
                   .includes = {"depthwise_weight_gradient.cuh"}};
    tiling.fill_in(partials);
    kernels.push_back(
        {.name = tiling.name,
         .stages = {partials, sum_of_partials(call, tiling, target)},
         .workspace_bytes = tiling.splits * call.outputs[0].count() * size_of(DType::F32),
         .tensor_cores = tiling.uses_tensor_cores});
  }
}

}  // namespace netlap::cuda
