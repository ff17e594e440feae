// Instructions that move data into and out of shared memory, and that are older than Hopper.
namespace netlap {
#ifdef __CUDACC_RTC__

/// The address in the shared state space, as PTX instructions take it.
inline u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Starts to copy 8 bytes to shared memory, or zeros unless `is_valid`. From sm_80.
inline void cp_async_8(u32 to, const void* from, bool is_valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from),
               "r"(is_valid ? 8 : 0)
               : "memory");
}

/// Closes the group of copies that this thread has started since the last call.
inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `kPending` of this thread's groups are still in flight.
template <int kPending>
inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// One 16-byte store of what was loaded from shared memory. NVRTC 13.0 makes four of a plain copy.
inline void store_global(void* to, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w));
}

/// Loads four 8 x 8 matrices of 16-bit elements for a warp. Lane i gives the address of row i % 8
/// of matrix i / 8.
inline void ldmatrix(u32 (&fragment)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(row)
               : "memory");
}

inline void ldmatrix_transposed(u32 (&fragment)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(row)
               : "memory");
}

#endif
}  // namespace netlap
