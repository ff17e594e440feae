// Hopper's copy engine, for the boxes that a TensorMap describes. Follows cluster.cuh.

constexpr int kBoxBytes = 64 * 128;  ///< of a box of 64 rows

struct alignas(64) Map {
  u64 words[16];
};

template <int Count>
struct Maps {
  Map of[Count];
};

/// To the same place in each of the cluster's first `Blocks` blocks, or with 1 to this block. What
/// lies outside the matrix arrives as zeros.
template <int Blocks>
inline void fetch_box(void* place, netlap::cluster::Mailbox& mailbox, const Map& map, int inner,
                      int outer) {
  const u32 to = netlap::cluster::shared_address(place);
  const u32 counter = netlap::cluster::shared_address(&mailbox);
  if constexpr (Blocks > 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
        "l"(&map), "r"(inner), "r"(outer), "r"(counter), "h"(u16((1 << Blocks) - 1))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(inner), "r"(outer), "r"(counter)
        : "memory");
  }
}

/// From a channels-last image, to this block.
inline void fetch_pixels(void* place, netlap::cluster::Mailbox& mailbox, const Map& map, int image,
                         int row, int column, int channel) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(netlap::cluster::shared_address(place)),
      "l"(&map), "r"(channel), "r"(column), "r"(row), "r"(image),
      "r"(netlap::cluster::shared_address(&mailbox))
      : "memory");
}

/// Joins this thread's next bulk group. What lies outside the matrix is dropped.
inline void store_box(const void* place, const Map& map, int inner, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(inner), "r"(outer), "r"(netlap::cluster::shared_address(place))
      : "memory");
}
