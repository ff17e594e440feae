// CUDA's built-ins for kernels that are compiled as host code. See host_kernels.h.
#pragma once

/// What the kernel and the code that runs it share.
struct Emulation {
  struct Dimensions {
    unsigned x = 0;
  };

  struct Barrier {
    unsigned arrived = 0;
    unsigned char phase = 0;
  };

  /// Of a 16-bit tensor, with the innermost axis first.
  struct TensorMap {
    unsigned short* data = nullptr;
    long long sizes[5] = {1, 1, 1, 1, 1};
    long long strides[5] = {};
    long long box[4] = {1, 1, 1, 1};
    // For the spatial axes of an im2col map.
    long long lower_corner[3] = {};
    long long upper_corner[3] = {};
    long long steps[3] = {};
  };

  static constexpr unsigned kLargestCluster = 16;

  Dimensions thread;
  Dimensions block;
  Dimensions threads;
  Dimensions blocks;
  unsigned cluster = 1;
  void (*wait)(bool whole_block) = nullptr;
  void (*wait_while)(const unsigned char* flag, unsigned char value) = nullptr;
  unsigned long long* lanes = nullptr;  ///< a slot for each thread, for shuffles
  char* shared = nullptr;
  long long shared_bytes = 0;  ///< from one block's shared memory to the next's in its cluster
  Barrier cluster_barrier;
  Barrier named_barriers[kLargestCluster][16];
};

#ifdef NETLAP_KERNEL_SIDE
#include <math.h>
#include <string.h>

#include "runtime/tensor/half.h"

Emulation* emulation = nullptr;

#define threadIdx (emulation->thread)
#define blockIdx (emulation->block)
#define blockDim (emulation->threads)
#define gridDim (emulation->blocks)
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

using f16 = netlap::Half;
using bf16 = netlap::BFloat16;

// The alignment lets the sanitizer find a vector access that a GPU would fault on.
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void await_earlier_kernels() {}
inline void await_and_release() {}
inline void prefetch(const void*) {}
inline char* dynamic_shared() { return emulation->shared; }
inline void __threadfence() {}
inline void __syncthreads() { emulation->wait(true); }
inline void __syncwarp(unsigned = 0) { emulation->wait(false); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  memcpy(&emulation->lanes[threadIdx.x], &value, sizeof value);
  __syncwarp();
  memcpy(&value, &emulation->lanes[threadIdx.x / 32 * 32 + lane % 32], sizeof value);
  __syncwarp();
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return __shfl_sync(0, value, threadIdx.x ^ mask);
}

inline bool __any_sync(unsigned, bool value) {
  emulation->lanes[threadIdx.x] = value;
  __syncwarp();
  for (int lane = 0; lane < 32; ++lane) value |= emulation->lanes[threadIdx.x / 32 * 32 + lane];
  __syncwarp();
  return value;
}

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}

inline unsigned atomicInc(unsigned* address, unsigned last) {
  const unsigned old = *address;
  *address = old >= last ? 0 : old + 1;
  return old;
}
#endif
