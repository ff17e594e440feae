// Blocks of two or three consumer warpgroups, and a producer that gives them most of its registers.
#include "ops/cuda/kernels/pipeline/mbarrier.cuh"

namespace netlap {
#ifdef __CUDACC_RTC__

/// Sets the registers of each thread of a warpgroup.
template <int kRegisters>
inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

#endif

/// With two consumer warpgroups.
constexpr int kConsumerWarps = 8;

/// By way of a shuffle, so that the compiler knows it to be the same in all lanes.
inline int uniform_warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

/// Has one thread call `produce`, and the consumer warps `consume`. It starts when the whole
/// cluster has set its mbarriers up, and no block ends while another may still arrive at them.
template <int kConsumers = 2, class Produce, class Consume>
inline void run_warp_specialized(int warp, Produce produce, Consume consume) {
  __syncwarp();
  cluster_sync();
  // A block starts with 3 x 168 or 4 x 128 registers a thread.
  if (warp >= 4 * kConsumers) {
    give_up_registers<kConsumers == 2 ? 40 : 32>();
    if (threadIdx.x == 128 * kConsumers) produce();
    __syncwarp();
    cluster_sync();
  } else {
    take_registers<kConsumers == 2 ? 232 : 160>();
    consume();
    __syncwarp();
    cluster_sync();
  }
}

}  // namespace netlap
