// Hopper's matrix product for a warpgroup of 128 threads.
#ifdef __CUDACC_RTC__
#define NETLAP_8(d, i)                                                                        \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
      "+f"(d[i + 6]), "+f"(d[i + 7])
#define NETLAP_32(d, i) NETLAP_8(d, i), NETLAP_8(d, i + 8), NETLAP_8(d, i + 16), NETLAP_8(d, i + 24)
#define NETLAP_FIRST_32                                                                        \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
  "%25,%26,%27,%28,%29,%30,%31"
#define NETLAP_THIRD_16 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NETLAP_SECOND_32 \
  NETLAP_THIRD_16 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

/// d += a b for one warpgroup, 64 rows and 16 deep. `a` and `b` are matrix descriptors.
#define NETLAP_MULTIPLY(T)                                                                     \
  template <int Transposed>                                                                    \
  inline void multiply(T, float (&d)[32], u64 a, u64 b) {                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." #T "." #T " {" NETLAP_FIRST_32  \
                 "}, %32, %33, 1, 1, 1, 0, %34;"                                               \
                 : NETLAP_32(d, 0)                                                             \
                 : "l"(a), "l"(b), "n"(Transposed));                                           \
  }                                                                                            \
  template <int Transposed>                                                                    \
  inline void multiply(T, float (&d)[64], u64 a, u64 b) {                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." #T "." #T " {" NETLAP_FIRST_32 \
                 "," NETLAP_SECOND_32 "}, %64, %65, 1, 1, 1, 0, %66;"                          \
                 : NETLAP_32(d, 0), NETLAP_32(d, 32)                                           \
                 : "l"(a), "l"(b), "n"(Transposed));                                           \
  }
NETLAP_MULTIPLY(f16)
NETLAP_MULTIPLY(bf16)

/// The same with a in registers.
#define NETLAP_MULTIPLY_HELD(T)                                                               \
  template <int Transposed>                                                                   \
  inline void multiply_held(T, float (&d)[32], const u32(&a)[4], u64 b) {                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." #T "." #T " {" NETLAP_FIRST_32 \
                 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, %37;"                                \
                 : NETLAP_32(d, 0)                                                            \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Transposed));      \
  }                                                                                           \
  template <int Transposed>                                                                   \
  inline void multiply_held(T, float (&d)[48], const u32(&a)[4], u64 b) {                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n96k16.f32." #T "." #T " {" NETLAP_FIRST_32 \
                 "," NETLAP_THIRD_16 "}, {%48, %49, %50, %51}, %52, 1, 1, 1, %53;"            \
                 : NETLAP_32(d, 0), NETLAP_8(d, 32), NETLAP_8(d, 40)                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(Transposed));      \
  }
NETLAP_MULTIPLY_HELD(f16)
NETLAP_MULTIPLY_HELD(bf16)

/// Keeps the compiler from touching the sums while the tensor cores have them.
template <int Count>
inline void pin(float (&sums)[Count]) {
  UNROLL for (int j = 0; j < Count; ++j) asm volatile("" : "+f"(sums[j])::"memory");
}

inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/// Rows of 128 bytes, swizzled, in groups of 8 rows; strips of 64 columns lie 64 rows apart.
inline u64 matrix_descriptor(u32 address) {
  return u64((address & 0x3ffff) >> 4) | u64(8192 >> 4) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
}
#endif
