// CUDA's built-ins for kernels that are compiled as host code. See host_kernels.h.
#pragma once

/// What the kernel and the code that runs it share.
struct Emulation {
  struct Dimensions {
    unsigned x = 0;
  };

  Dimensions thread;
  Dimensions block;
  Dimensions threads;
  Dimensions blocks;
  void (*wait)(bool whole_block) = nullptr;
  unsigned long long* lanes = nullptr;  ///< a slot for each thread, for shuffles
  char* shared = nullptr;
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

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}
#endif
