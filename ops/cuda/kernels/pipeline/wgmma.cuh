// The MMA atom: wgmma, with which a warpgroup of 128 threads starts d += a b for 64 rows, N columns
// and a depth of 16. b lies in shared memory, and a there or in registers.
//
// Each warp has 16 rows of d, and each thread N / 2 accumulators. Accumulator i is in the warp's
// row lane / 4 + i / 2 % 2 * 8, and in column i / 4 * 8 + lane % 4 * 2 + i % 2.
#include "ops/cuda/kernels/portable/shared_memory.cuh"

namespace netlap {
#ifdef __CUDACC_RTC__

/// The instruction names each accumulator, so mma_atom.cpp writes it out for a kernel's T and N.
template <class T, int N>
struct MmaAtom;
/// The same for 8-bit operands, at a depth of 32. Both are K-major and in shared memory.
template <class A, class B, int N>
struct ByteMmaAtom;

/// Comes before a batch of wgmma, once their registers have been written.
inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes the batch.
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `kPending` batches are still in flight.
template <int kPending>
inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Holds the next wait back until `x`, which must not be negative, has been computed. Without this
/// branch, which is never taken, ptxas 13.0 moves the wait ahead of the arithmetic that is meant to
/// overlap with the batch.
inline void wgmma_overlap_with(float x) {
  asm volatile("{ .reg .pred p; setp.lt.f32 p, %0, 0f00000000; @p nanosleep.u32 1; }" ::"f"(x)
               : "memory");
}

/// Keeps the compiler from moving uses of an accumulator to where wgmma has it in flight.
inline void fence_accumulators(float& d) { asm volatile("" : "+f"(d)::"memory"); }
inline void fence_accumulators(int& d) { asm volatile("" : "+r"(d)::"memory"); }

/// Makes this thread's writes to shared memory visible to wgmma and TMA.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The reverse of `ldmatrix`.
inline void stmatrix(u32 row, const u32 (&fragment)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(fragment[0]), "r"(fragment[1]), "r"(fragment[2]), "r"(fragment[3])
               : "memory");
}

/// Stores two matrices, for which the first 16 lanes give the rows.
inline void stmatrix_transposed(u32 row, u32 first, u32 second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row),
               "r"(first), "r"(second)
               : "memory");
}

#endif

template <class Element, int kCount>
inline void fence_accumulators(Element (&d)[kCount]) {
  UNROLL for (int i = 0; i < kCount; ++i) fence_accumulators(d[i]);
}

/// `a` is a descriptor of K-major data or a thread's four registers, and `b` a descriptor. A
/// row-major b is what PTX calls MN-major, or transposed.
template <class T, bool kRowMajorB, int kCount, class A>
inline void wgmma(float (&d)[kCount], const A& a, u64 b) {
  MmaAtom<T, 2 * kCount>::template multiply<kRowMajorB>(d, a, b);
}

/// d = a b, whatever d held, for K-major a and b in shared memory.
template <class T, int kCount>
inline void wgmma_anew(float (&d)[kCount], u64 a, u64 b) {
  MmaAtom<T, 2 * kCount>::multiply_anew(d, a, b);
}

enum class Swizzle : u64 { kNone = 0, k128Bytes = 1, k64Bytes = 2 };

/// A matrix descriptor, with PTX's leading and stride byte offsets. Adding 1 to it moves the
/// matrix 16 bytes on.
inline u64 matrix_descriptor(u32 address, u32 leading, u32 stride, Swizzle swizzle) {
  return u64((address & 0x3ffff) >> 4) | u64(leading >> 4) << 16 | u64(stride >> 4) << 32 |
         u64(swizzle) << 62;
}

/// Describes the `step`-th 16 of the depth of a K tile that TMA loaded as adjacent 64 x 64 boxes.
template <bool kRowMajorB = false>
inline u64 k_tile_descriptor(const void* boxes, int step) {
  constexpr int kRowBytes = 128;
  constexpr int kStepBytes = kRowMajorB ? 16 * kRowBytes : 32;
  return matrix_descriptor(shared_address(boxes), 64 * kRowBytes, 8 * kRowBytes,
                           Swizzle::k128Bytes) +
         step * kStepBytes / 16;
}

}  // namespace netlap
