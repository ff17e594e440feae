#pragma once

#include <cstdint>

#include "ops/launch/target.h"

// What offers must know about the pipeline's kernel code, to size its launches.
namespace netlap::cuda {

/// A TMA box of 64 x 64 16-bit elements.
constexpr int64_t kBoxBytes = int64_t{64} * 128;

constexpr int kWarpgroupThreads = 128;
/// Of a block of warp_specialization.cuh: two consumer warpgroups and the producer's.
constexpr int kWarpSpecializedThreads = 3 * kWarpgroupThreads;

/// The shared memory set aside for a block's mbarriers.
constexpr int64_t kBarrierBytes = 1024;

/// The shared memory for data, if a block has a multiprocessor to itself.
inline int64_t shared_bytes_for_data(const Target& target) {
  return target.limits.shared_bytes_per_block - kBarrierBytes;
}

}  // namespace netlap::cuda
