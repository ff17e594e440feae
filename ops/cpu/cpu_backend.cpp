#include "ops/cpu/cpu_backend.h"

#include "ops/cpu/offers.h"
#include "ops/launch/collectives.h"

namespace netlap::cpu {

std::vector<Engine> engines(const Call& call) {
  std::vector<Engine> found;
  offer_fused(call, found);
  offer_fast_products(call, found);
  offer_fast_pool(call, found);
  offer_attention(call, found);
  offer_plain_conv(call, found);
  offer_plain_matmul(call, found);
  offer_plain_pool(call, found);
  offer_indexing(call, found);
  offer_recurrent(call, found);
  offer_ctc(call, found);
  offer_collective(call, found);
  offer_suppression(call, found);
  return found;
}

}  // namespace netlap::cpu
