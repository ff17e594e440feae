// Hopper's barriers: the mbarrier, the cluster's barrier, and named barriers for part of a block.
#include "ops/cuda/kernels/portable/shared_memory.cuh"

namespace netlap {
#ifdef __CUDACC_RTC__

/// The same place in the shared memory of the cluster's block `rank`.
inline u32 cluster_address(int rank, const void* pointer) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

/// `__syncthreads` for the whole cluster.
inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// Arrives at barrier `id`, and waits until `kThreads` threads have. `__syncthreads` has id 0.
template <int kThreads>
inline void named_barrier_sync(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// Arrives without waiting.
template <int kThreads>
inline void named_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// A barrier in shared memory. A phase ends when it has had all its arrivals, and all the bytes
/// that they announced. Unlike `cluster_sync`, it does not wait for stores to global memory.
class Mbarrier {
 public:
  /// By one thread, before the block or the cluster synchronises.
  void init(int arrivals = 1) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(this)),
        "r"(arrivals)
        : "memory");
  }

  /// At the copy of this barrier in the cluster's block `rank`.
  void arrive(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(cluster_address(rank, this))
                 : "memory");
  }

  /// Arrives, and announces `bytes` that TMA loads or `store_async` will deliver in this phase.
  void arrive_and_expect_tx(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Waits for the end of a phase, counted from 0. Only the parity counts, so it must be the
  /// current phase or the one before. Phase -1 has ended from the start.
  void wait(int phase) {
    for (u32 done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "  selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(phase & 1)
          : "memory");
    }
  }

  /// Stores `words` at `place` in the cluster's block `rank`, and counts their bytes on that
  /// block's copy of this barrier.
  void store_async(int rank, void* place, uint4 words) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(cluster_address(rank, place)),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(cluster_address(rank, this))
        : "memory");
  }

 private:
  u64 state_;
};

#endif
}  // namespace netlap
