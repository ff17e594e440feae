#include "ops/cuda/codegen/fused_stages.h"

namespace netlap::cuda {

void offer_fused(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  if (!call.op.as<Fused>()) return;
  const FusedProblem problem = FusedProblem::of(call);
  kernels.push_back(
      fused_stages(call, problem, Geometry::choose(problem, target.multiprocessors), target));
}

}  // namespace netlap::cuda
