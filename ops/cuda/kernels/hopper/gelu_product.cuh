// c = gelu(a b + bias) on Hopper. cuBLASLt fuses only GELU's tanh form, and as a kernel of its own
// the erf form takes two thirds as long as a transformer's product before it.
//
// A block stays for many tiles of 128 x 128. One thread has the copy engine fill a ring of stages,
// 64 deep each. Two warpgroups take the tiles in turn, so that one applies GELU while the other has
// the tensor cores. The blocks of a cluster work on the same columns, and each fetches a share of b
// for all.
namespace netlap::gelu_product {

using cluster::Mailbox;
using cluster::shared_address;

constexpr int kStages = 5;
constexpr int kStageBytes = 4 * kBoxBytes;  ///< two boxes of a, then two of b

struct Sizes {
  int rows, columns, depth;
  bool row_major_b;
  int cluster, blocks;
};

struct Shared {
  char stages[kStages][kStageBytes];
  char results[8][4][16 * 128];  ///< for each warp, four boxes of 16 rows
  Mailbox filled[kStages];
  Mailbox emptied[kStages];
};

/// By Abramowitz and Stegun's 7.1.26, whose erf is within 1.5e-7.
inline float gelu(float x) {
  const float size = fminf(fabsf(x), 20.0F);  // or an infinite x would give NaN
  float t, bell;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(1.0F + 0.23164189F * size));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(bell) : "f"(-0.72134752F * x * x));
  const float series =
      0.12741480F + t * (-0.14224837F + t * (0.71070687F + t * (-0.72657601F + t * 0.53070271F)));
  return fmaxf(x, 0.0F) - size * t * series * bell;
}

template <class T, Sizes N>
class Block {
 public:
  /// The maps are of a, b and c. `bias` may be null.
  Block(const Map* maps, const T* bias)
      : maps_(maps), bias_(bias), shared_(*reinterpret_cast<Shared*>(dynamic_shared())) {}

  void run() {
    if (threadIdx.x == 0) {
      UNROLL for (int j = 0; j < kStages; ++j) {
        shared_.filled[j].open();
        shared_.emptied[j].open(4 * N.cluster);
      }
    }
    __syncwarp();
    cluster::synchronize();
    if (warp_ >= 8) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (threadIdx.x == 256) fetch_all();
      __syncwarp();
      cluster::synchronize();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      for (int turn = warp_ / 4; has_tile(turn); turn += 2) make_tile(turn);
      if (lane_ == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
      __syncwarp();
      cluster::synchronize();
    }
  }

 private:
  static constexpr int kSlabs = (N.depth + 63) / 64;
  static constexpr int kStrips = N.columns / 128;
  static constexpr int kBands = (N.rows + 128 * N.cluster - 1) / (128 * N.cluster);

  /// The blocks of a cluster have the same number, and so the same count of tiles.
  int number_of(int turn) const { return blockIdx.x / N.cluster + turn * (N.blocks / N.cluster); }
  bool has_tile(int turn) const { return number_of(turn) < kStrips * kBands; }
  int row_of(int turn) const { return (number_of(turn) / kStrips * N.cluster + rank_) * 128; }
  int column_of(int turn) const { return number_of(turn) % kStrips * 128; }

  void fetch_all() const {
    for (int turn = 0, step = 0; has_tile(turn); ++turn) {
      NO_UNROLL for (int depth = 0; depth < N.depth; depth += 64, ++step) {
        if (step >= kStages) shared_.emptied[step % kStages].wait(step / kStages - 1);
        shared_.filled[step % kStages].expect(kStageBytes);
        UNROLL for (int j = 0; j < 2; ++j) {
          char* box = shared_.stages[step % kStages] + j * kBoxBytes;
          Mailbox& mailbox = shared_.filled[step % kStages];
          fetch_box<1>(box, mailbox, maps_[0], depth, row_of(turn) + 64 * j);
          const int column = column_of(turn) + 64 * j;
          if (j % N.cluster != rank_) continue;
          fetch_box<N.cluster>(box + 2 * kBoxBytes, mailbox, maps_[1],
                               N.row_major_b ? column : depth, N.row_major_b ? depth : column);
        }
      }
    }
  }

  void make_tile(int turn) const {
    float sums[2][64];
    UNROLL for (int j = 0; j < 16; ++j) {
      const T* bias = bias_ + column_of(turn) + j * 8 + lane_ % 4 * 2;
      const Vector<T, 2> pair = bias_ ? load<2>(bias) : Vector<T, 2>{};
      UNROLL for (int i = 0; i < 8; ++i) sums[i / 4][4 * j + i % 4] = pair[i % 2];
    }
    add_product(turn, sums);
    store_results(turn, sums);
  }

  void add_product(int turn, float (&sums)[2][64]) const {
    const auto pin_sums = [&] {
      UNROLL for (int j = 0; j < 128; ++j) asm volatile("" : "+f"(sums[j / 64][j % 64])::"memory");
    };
    const auto release = [&](int step) {
      if (lane_ < N.cluster) shared_.emptied[step % kStages].knock(lane_);
    };
    // Also keeps this warpgroup from mistaking an earlier round of a stage for its own.
    if (turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn % 2) : "memory");
    const int first = turn * kSlabs;
    pin_sums();
    NO_UNROLL for (int step = first; step < first + kSlabs; ++step) {
      shared_.filled[step % kStages].wait(step / kStages);
      const u32 a = shared_address(shared_.stages[step % kStages]);
      const u32 b = a + 2 * kBoxBytes;
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int j = 0; j < 8; ++j) {
        multiply<N.row_major_b>(T(), sums[j % 2],
                                matrix_descriptor(a + j % 2 * kBoxBytes + j / 2 * 32),
                                matrix_descriptor(b + j / 2 * (N.row_major_b ? 2048 : 32)));
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                       : "memory");
      if (step > first) release(step - 1);
    }
    if (has_tile(turn + 1)) asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn % 2) : "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_sums();
    release(first + kSlabs - 1);
  }

  /// Through shared memory, so that whole lines go out, and rows past the end are dropped.
  void store_results(int turn, const float (&sums)[2][64]) const {
    if (lane_ == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
    UNROLL for (int box = 0; box < 4; ++box) {
      char* to = shared_.results[warp_][box];
      UNROLL for (int j = 0; j < 16; ++j) {
        const float* pair = &sums[box / 2][box % 2 * 32 + 2 * j];
        const int row = lane_ / 4 + j % 2 * 8;
        store(reinterpret_cast<T*>(to + row * 128 + (j / 2 ^ lane_ / 4) * 16 + lane_ % 4 * 4),
              Vector<T, 2>{T(gelu(pair[0])), T(gelu(pair[1]))});
      }
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      if (lane_ != 0) continue;
      store_box(to, maps_[2], column_of(turn) + box % 2 * 64,
                row_of(turn) + box / 2 * 64 + warp_ % 4 * 16);
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
    __syncwarp();
  }

  const Map* maps_;
  const T* bias_;
  Shared& shared_;
  int lane_ = threadIdx.x % 32;
  int warp_ = __shfl_sync(~0U, threadIdx.x / 32, 0);  // so that the compiler knows it to be uniform
  int rank_ = blockIdx.x % N.cluster;
};

}  // namespace netlap::gelu_product
