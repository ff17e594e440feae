// Blocks of three warpgroups: two consumers, and a producer that gives them most of its registers.
#include "ops/cuda/kernels/pipeline/mbarrier.cuh"

namespace netlap {
#ifdef __CUDACC_RTC__

// Two times 232 and 40 share out the 3 x 168 registers a thread with which the block starts.
inline void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
inline void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

#endif

constexpr int kConsumerWarps = 8;

/// By way of a shuffle, so that the compiler knows it to be the same in all lanes.
inline int uniform_warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

/// Has one thread call `produce`, and the consumer warps `consume`. It starts when the whole
/// cluster has set its mbarriers up, and no block ends while another may still arrive at them.
template <class Produce, class Consume>
inline void run_warp_specialized(int warp, Produce produce, Consume consume) {
  __syncwarp();
  cluster_sync();
  if (warp >= kConsumerWarps) {
    give_up_registers();
    if (threadIdx.x == 32 * kConsumerWarps) produce();
    __syncwarp();
    cluster_sync();
  } else {
    take_registers();
    consume();
    __syncwarp();
    cluster_sync();
  }
}

}  // namespace netlap
