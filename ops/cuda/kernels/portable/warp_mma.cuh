// The tensor cores' product for one warp, and arithmetic on the packed pairs of 16-bit numbers that
// it takes. From sm_80. The first argument of each function only selects the type.
namespace netlap {
#ifdef __CUDACC_RTC__

#define NETLAP_DEFINE_FOR(T)                                                                   \
  /* d += a b for a 16 x 16 and a 16 x 8 matrix, in the fragment layouts of mma.m16n8k16. */   \
  inline void mma_sync(T, float (&d)[4], const u32(&a)[4], u32 b0, u32 b1) {                   \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T                                     \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                       \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                       \
  }                                                                                            \
  /* The same for a 16 x 8 and an 8 x 8 matrix. */                                             \
  inline void mma_sync(T, float (&d)[4], u32 a0, u32 a1, u32 b) {                              \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." #T "." #T                                      \
        ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                             \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                       \
        : "r"(a0), "r"(a1), "r"(b));                                                           \
  }                                                                                            \
  /* Rounds two numbers into one register, after a ReLU if `relu`. */                          \
  inline u32 pack_pair(T, float low, float high, bool relu = false) {                          \
    u32 pair;                                                                                  \
    if (relu) {                                                                                \
      asm volatile("cvt.rn.relu." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
    } else {                                                                                   \
      asm volatile("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));      \
    }                                                                                          \
    return pair;                                                                               \
  }                                                                                            \
  /* The maximum of each half. A NaN wins. */                                                  \
  inline u32 max_pair(T, u32 a, u32 b) {                                                       \
    asm("max.NaN." #T "x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                    \
    return a;                                                                                  \
  }
NETLAP_DEFINE_FOR(f16)
NETLAP_DEFINE_FOR(bf16)
#undef NETLAP_DEFINE_FOR

#endif
}  // namespace netlap
