#include "ops/cuda/codegen/fused_stages.h"

namespace netlap::cuda {

void offer_fused(const Call& call, const DeviceInfo& device, std::vector<OwnKernel>& kernels) {
  if (!call.op.as<Fused>()) return;
  const FusedProblem problem = FusedProblem::of(call);
  kernels.push_back(
      fused_stages(call, problem, Geometry::choose(problem, device.multiprocessors), device));
}

}  // namespace netlap::cuda
