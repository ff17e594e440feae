// See recurrent_steps.cuh.
#include "ops/cuda/kernels/portable/recurrent_stage.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

OwnKernel stepwise(const Call& call, const RecurrentProblem& p) {
  constexpr int kWarps = 16;
  const int64_t chains = p.op.directions() * p.batch;
  const int64_t blocks = chains * ceil_div(p.hidden, kUnitsPerBlock);
  const auto calling = [&](const std::string& suffix, const std::string& member) {
    Stage stage = recurrent_stage(call, p,
                                  fmt::format("Stepper<{}, kLayer, {}>(operands, workspace).{}",
                                              name_of(p.dtype), kWarps, member));
    stage.name += suffix;
    stage.blocks = blocks;
    stage.threads = 32 * kWarps;
    stage.includes.emplace_back("recurrent_steps.cuh");
    return stage;
  };
  std::vector<Stage> stages = {calling("_begin", fmt::format("begin({})", p.backward))};
  stages.emplace_back(calling("_step", p.backward ? "backward()" : "forward()")).repeats = p.steps;
  const int64_t numbers = chains * (2 + 2 * p.op.gates()) * p.hidden;
  return {.name = "plain",
          .stages = std::move(stages),
          .workspace_bytes = numbers * size_of(widened(p.dtype)) + blocks * size_of(DType::I32),
          .plain = true};
}

}  // namespace

void offer_recurrent(const Call& call, const Target& /*target*/, std::vector<OwnKernel>& kernels) {
  constexpr int64_t kMostLaunches = 1 << 16;
  const std::optional<RecurrentProblem> p = RecurrentProblem::of(call);
  if (p && p->steps <= kMostLaunches) kernels.push_back(stepwise(call, *p));
}

}  // namespace netlap::cuda
