// See recurrent_persistent.cuh.
#include <algorithm>

#include "ops/cuda/kernels/portable/recurrent_stage.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

OwnKernel persistent(const Call& call, const RecurrentProblem& p, int cluster) {
  constexpr int kSequencesPerCluster = 8;
  Stage stage =
      recurrent_stage(call, p,
                      fmt::format("{}_layer<{}, kLayer, {}>(operands)",
                                  p.backward ? "backward" : "forward", name_of(p.dtype), cluster));
  stage.name += "_persistent";
  stage.blocks = p.op.directions() * ceil_div(p.batch, kSequencesPerCluster) * cluster;
  stage.threads = 32 * kSequencesPerCluster;
  stage.includes.emplace_back("recurrent_persistent.cuh");
  stage.cluster = cluster;
  stage.blocks_per_multiprocessor = 1;
  return {.name = "persistent", .stages = {stage}, .tensor_cores = true, .emulatable = false};
}

}  // namespace

void offer_persistent_recurrent(const Call& call, const Target& target,
                                std::vector<OwnKernel>& kernels) {
  const std::optional<RecurrentProblem> p = RecurrentProblem::of(call);
  if (!p || !is_16_bit_float(p->dtype) || p->hidden % 4 != 0) return;
  if (!target.features.mma_m16n8k16 || !target.features.tma) return;  // `st.async` came with TMA
  // `st.async` faults in a launch that has no clusters.
  const int64_t cluster = std::max<int64_t>(ceil_div(p->hidden, kUnitsPerBlock), 2);
  if (cluster <= target.limits.blocks_per_cluster) {
    kernels.push_back(persistent(call, *p, static_cast<int>(cluster)));
  }
}

}  // namespace netlap::cuda
