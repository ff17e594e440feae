// Hopper's instructions for blocks that work as one cluster, and the tensor cores' small product.
namespace netlap::cluster {

inline unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

/// The same place in the shared memory of another block of the cluster.
inline unsigned address_in(int block, const void* pointer) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(block));
  return address;
}

inline void synchronize() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// Counts the bytes that blocks send to this one, round by round. Unlike a barrier it needs no
/// fence, which would wait for the stores to global memory too.
class Mailbox {
 public:
  /// By one thread, before `synchronize`. A round takes `calls` calls of `expect` or `knock`.
  void open(int calls = 1) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(this)),
        "r"(calls)
        : "memory");
  }

  /// On the copy of this mailbox in `block`.
  void knock(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, this))
                 : "memory");
  }

  /// By one thread, once a round.
  void expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  void wait(int round) {
    for (unsigned done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "  selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(round & 1)
          : "memory");
    }
  }

  /// Stores `words` at `place` in `block`, and counts them in that block's copy of this mailbox.
  void send(int block, void* place, uint4 words) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address_in(block, place)),
        "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(address_in(block, this))
        : "memory");
  }

 private:
  unsigned long long barrier_;
};

/// `sums += a b` for a warp's 16 x 16 and 16 x 8 matrices, in the layouts of PTX's mma.m16n8k16.
#define NETLAP_MULTIPLY_ADD(type)                                                  \
  inline void multiply_add(type, const unsigned (&a)[4], unsigned b0, unsigned b1, \
                           float (&sums)[4]) {                                     \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type                   \
        ".f32"                                                                     \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));           \
  }
NETLAP_MULTIPLY_ADD(f16)
NETLAP_MULTIPLY_ADD(bf16)
#undef NETLAP_MULTIPLY_ADD

}  // namespace netlap::cluster
