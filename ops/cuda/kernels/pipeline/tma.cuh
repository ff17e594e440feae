// TMA, the Tensor Memory Accelerator: one thread has it copy a box of a tensor between global and
// shared memory. What lies outside the tensor is loaded as zeros, and is not stored.
#include "ops/cuda/kernels/pipeline/mbarrier.cuh"

namespace netlap {

/// A box of 64 x 64 16-bit elements.
constexpr int kBoxBytes = 64 * 128;

#ifdef __CUDACC_RTC__

/// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Loads the box of a matrix that starts at (`outer`, `inner`), and counts its bytes on `barrier`.
/// With `kMulticast` above 1, that many blocks of the cluster get it, each on its own barrier.
template <int kMulticast = 1>
inline void tma_load(void* to, Mbarrier& barrier, const TensorMap& map, int inner, int outer) {
  if constexpr (kMulticast > 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
        "l"(&map), "r"(inner), "r"(outer), "r"(shared_address(&barrier)),
        "h"(u16((1 << kMulticast) - 1))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
        "l"(&map), "r"(inner), "r"(outer), "r"(shared_address(&barrier))
        : "memory");
  }
}

/// The same for a box of rank 4, such as one of channels-last images.
template <int kMulticast = 1>
inline void tma_load(void* to, Mbarrier& barrier, const TensorMap& map, int channel, int column,
                     int row, int image) {
  if constexpr (kMulticast > 1) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
        "l"(&map), "r"(channel), "r"(column), "r"(row), "r"(image), "r"(shared_address(&barrier)),
        "h"(u16((1 << kMulticast) - 1))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
        "l"(&map), "r"(channel), "r"(column), "r"(row), "r"(image), "r"(shared_address(&barrier))
        : "memory");
  }
}

/// Brings the box of a matrix into the L2 cache.
inline void tma_prefetch(const TensorMap& map, int inner, int outer) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(inner),
               "r"(outer));
}

/// Spares the first load through a map the wait for the map itself.
inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

/// Loads adjacent bytes, without a map. Their number and both addresses are multiples of 16.
inline void bulk_load(void* to, Mbarrier& barrier, const void* from, int bytes) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

/// Loads a box through an im2col map. Its rows are the pixels that the map visits from `pixel` of
/// `image` on, each moved by `offsets`. Both have the innermost axis first.
template <int kRank>
inline void tma_load_im2col(void* to, Mbarrier& barrier, const TensorMap& map, int channel,
                            const int (&pixel)[kRank], int image, const u16 (&offsets)[kRank]) {
#define NETLAP_IM2COL(rank, coordinates, moves, ...)                                              \
  asm volatile("cp.async.bulk.tensor." rank                                                       \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"                      \
               " [%0], [%1, {%3, " coordinates ", %4}], [%2], {" moves "};"                       \
               :                                                                                  \
               : "r"(shared_address(to)), "l"(&map), "r"(shared_address(&barrier)), "r"(channel), \
                 "r"(image), "r"(pixel[0]), "h"(offsets[0])__VA_ARGS__                            \
               : "memory")
  if constexpr (kRank == 1) {
    NETLAP_IM2COL("3d", "%5", "%6", );
  } else if constexpr (kRank == 2) {
    NETLAP_IM2COL("4d", "%5, %7", "%6, %8", , "r"(pixel[1]), "h"(offsets[1]));
  } else {
    NETLAP_IM2COL("5d", "%5, %7, %9", "%6, %8, %10", , "r"(pixel[1]), "h"(offsets[1]),
                  "r"(pixel[2]), "h"(offsets[2]));
  }
#undef NETLAP_IM2COL
}

inline void tma_store(const void* from, const TensorMap& map, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(inner), "r"(outer), "r"(shared_address(from))
      : "memory");
}

/// Closes the group of stores that this thread has started since the last call.
inline void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the last `kPending` groups have read their shared memory.
template <int kPending>
inline void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

inline void tma_store_wait_all() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

#endif

/// A kernel's second parameter.
template <int kCount>
struct TensorMaps {
  TensorMap of[kCount];
};

}  // namespace netlap
