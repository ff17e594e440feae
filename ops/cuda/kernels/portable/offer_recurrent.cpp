#include <array>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/recurrent.h"

namespace netlap::cuda {
namespace {

constexpr int kUnitsPerBlock = 32;

/// A stage that declares `operands` and `kLayer`, and then runs `statement`.
Stage stage_of(const Call& call, const RecurrentProblem& p, const std::string& statement) {
  constexpr std::array kKinds = {"Tanh", "Relu", "Gru", "Lstm"};
  Code code;
  code.line("using namespace netlap::recurrent;");
  code.line("constexpr Layer kLayer{{netlap::cell::{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};",
            kKinds.at(static_cast<size_t>(p.op.cell)), p.steps, p.batch, p.hidden,
            p.op.directions(), p.op.gates(), p.op.tape_rows(),
            p.op.with_lengths ? std::ssize(call.inputs) - 1 : -1,
            p.op.direction == Recurrent::Direction::Reverse, p.op.with_tape);
  code.line("const Operands operands{{{{{}}}, {{{}}}, fault}};",
            join(numbered("in", std::ssize(call.inputs)), ", "),
            join(numbered("out", std::ssize(call.outputs)), ", "));
  code.line("{};", statement);
  return {.name = p.backward ? "recurrent_gradient" : "recurrent",
          .body = code.text(),
          .includes = {"recurrent_cell.h", "recurrent_operands.cuh"}};
}

OwnKernel stepwise(const Call& call, const RecurrentProblem& p) {
  constexpr int kWarps = 16;
  const int64_t chains = p.op.directions() * p.batch;
  const int64_t blocks = chains * ceil_div(p.hidden, kUnitsPerBlock);
  const auto calling = [&](const std::string& suffix, const std::string& member) {
    Stage stage = stage_of(call, p,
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

OwnKernel persistent(const Call& call, const RecurrentProblem& p, int cluster) {
  constexpr int kSequencesPerCluster = 8;
  Stage stage =
      stage_of(call, p,
               fmt::format("{}_layer<{}, kLayer, {}>(operands)",
                           p.backward ? "backward" : "forward", name_of(p.dtype), cluster));
  stage.name += "_persistent";
  stage.blocks = p.op.directions() * ceil_div(p.batch, kSequencesPerCluster) * cluster;
  stage.threads = 32 * kSequencesPerCluster;
  stage.includes.insert(stage.includes.end(), {"cluster.cuh", "recurrent_persistent.cuh"});
  stage.cluster = cluster;
  stage.blocks_per_multiprocessor = 1;
  return {.name = "persistent", .stages = {stage}, .tensor_cores = true, .portable = false};
}

}  // namespace

void offer_recurrent(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  constexpr int64_t kMostLaunches = 1 << 16;
  const std::optional<RecurrentProblem> p = RecurrentProblem::of(call);
  if (!p) return;
  // The instructions that pass messages fault in a launch that has no clusters.
  const int64_t cluster = std::max<int64_t>(ceil_div(p->hidden, kUnitsPerBlock), 2);
  if (is_16_bit_float(p->dtype) && p->hidden % 4 == 0 &&
      cluster <= target.limits.blocks_per_cluster) {
    kernels.push_back(persistent(call, *p, static_cast<int>(cluster)));
  }
  if (p->steps <= kMostLaunches) kernels.push_back(stepwise(call, *p));
}

}  // namespace netlap::cuda
