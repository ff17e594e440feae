#include "ops/cuda/libraries/library_engines.h"
#include "ops/launch/collectives.h"

namespace netlap::cuda {

void offer_nccl(const Call& call, Context& /*context*/, std::vector<Engine>& engines) {
  offer_collective(call, engines);
}

}  // namespace netlap::cuda
