// The weight gradient of a unit-stride convolution on Hopper, for channel counts and dilations that
// fit the libraries' tiles badly.
//
// A block sums one row of the filter over its share of the image rows. A stretch of x is fetched
// once, and every tap reads it at an offset of its own: each warp takes 16 channels of some tap, so
// taps and channels together fill the tensor cores' 64 rows. Channels lie in planes of 32.
namespace netlap::row_gradient {

using cluster::Mailbox;
using cluster::shared_address;

/// `S` has the constants that offer_row_gradient.cpp writes.
template <class T, class S>
class Block {
 public:
  /// The maps are those of x and dy.
  explicit Block(const Map* maps)
      : maps_(maps), shared_(*reinterpret_cast<Shared*>(dynamic_shared())) {
    static_assert(sizeof(Shared) <= S::kSharedBytes);
  }

  /// `parts` is [team, filter row, tap, input channel, output channel].
  void run(float* parts) const {
    if (threadIdx.x < S::kStages) {
      shared_.filled[threadIdx.x].open();
      shared_.left[threadIdx.x] = 0;
    }
    __syncthreads();
    if (threadIdx.x == 0) UNROLL for (int j = 0; j < S::kStages; ++j) fetch(j);
    __syncwarp();
    Sums sums = {};
    u32 offsets[S::kTiles];
    UNROLL for (int j = 0; j < S::kTiles; ++j) offsets[j] = offset_of(slice_of(j) % kSlices);
    NO_UNROLL for (int step = 0; has_stretch(step); ++step) add(step, offsets, sums);
    UNROLL for (int j = 0; j < S::kTiles; ++j) {
      if (slice_of(j) < kSlices) store_slice(parts, slice_of(j), sums[j]);
    }
  }

 private:
  using Sums = float[S::kTiles][16 * S::kOutputPlanes];

  static constexpr int kWarps = 8;
  /// Each is 16 channels of one tap.
  static constexpr int kSlices = S::kTaps * 2 * S::kInputPlanes;
  static constexpr int kInputGroups = S::kInputs / (32 * S::kInputPlanes);
  static constexpr int kOutputGroups = S::kOutputs / (32 * S::kOutputPlanes);
  static constexpr int kTeamSize = S::kFilterRows * kInputGroups * kOutputGroups;

  struct Stage {
    char x[S::kInputPlanes][S::kSpan * 64];
    char dy[S::kOutputPlanes][S::kStretch * 64];
  };

  struct Shared {
    Stage stages[S::kStages];
    Mailbox filled[S::kStages];
    u32 left[S::kStages];
  };

  static int team() { return blockIdx.x / kTeamSize; }
  static int filter_row() { return blockIdx.x % S::kFilterRows; }
  static int first_input() {
    return blockIdx.x / S::kFilterRows % kInputGroups * 32 * S::kInputPlanes;
  }
  static int first_output() {
    return blockIdx.x / (S::kFilterRows * kInputGroups) % kOutputGroups * 32 * S::kOutputPlanes;
  }
  static int slice_of(int tile) { return tile * kWarps + threadIdx.x / 32; }

  /// The teams move through the images together, so the cache serves all but the first read.
  static int stretch_of(int step) { return step * S::kTeams + team(); }
  static bool has_stretch(int step) {
    return stretch_of(step) < S::kImages * S::kRows * S::kStretches;
  }

  /// Of this lane's row of the four matrices that make up the slice's first 16 pixels.
  static u32 offset_of(int slice) {
    const int lane = threadIdx.x % 32;
    const int pixel = slice / (2 * S::kInputPlanes) * S::kColumnDilation + lane / 16 * 8 + lane % 8;
    const int chunk = slice % 2 * 2 + lane / 8 % 2;
    return (slice / 2 % S::kInputPlanes * S::kSpan + pixel) * 64 + (chunk ^ pixel / 2 % 4) * 16;
  }

  /// Rows of 64 bytes, swizzled, in groups of 8 pixels.
  static u64 descriptor_of(u32 address) {
    return u64((address & 0x3ffff) >> 4) | u64(S::kStretch * 64 >> 4) << 16 | u64(512 >> 4) << 32 |
           u64(2) << 62;
  }

  /// By one thread.
  void fetch(int step) const {
    if (!has_stretch(step)) return;
    Stage& stage = shared_.stages[step % S::kStages];
    Mailbox& mailbox = shared_.filled[step % S::kStages];
    const int column = stretch_of(step) % S::kStretches * S::kStretch;
    const int row = stretch_of(step) / S::kStretches % S::kRows;
    const int image = stretch_of(step) / S::kStretches / S::kRows;
    mailbox.expect(sizeof stage);
    UNROLL for (int j = 0; j < S::kInputPlanes; ++j) {
      fetch_pixels(stage.x[j], mailbox, maps_[0], image,
                   row + filter_row() * S::kRowDilation - S::kPadTop, column - S::kPadLeft,
                   first_input() + 32 * j);
    }
    UNROLL for (int j = 0; j < S::kOutputPlanes; ++j) {
      fetch_pixels(stage.dy[j], mailbox, maps_[1], image, row, column, first_output() + 32 * j);
    }
  }

  void add(int step, const u32 (&offsets)[S::kTiles], Sums& sums) const {
    const Stage& stage = shared_.stages[step % S::kStages];
    shared_.filled[step % S::kStages].wait(step / S::kStages);
    __syncwarp();
    UNROLL for (int j = 0; j < S::kTiles; ++j) pin(sums[j]);
    UNROLL for (int pixel = 0; pixel < S::kStretch; pixel += 16) {
      u32 x[S::kTiles][4];
      UNROLL for (int j = 0; j < S::kTiles; ++j) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[j][0]), "=r"(x[j][1]), "=r"(x[j][2]), "=r"(x[j][3])
                     : "r"(shared_address(stage.x) + offsets[j] + pixel * 64)
                     : "memory");
      }
      const u64 dy = descriptor_of(shared_address(stage.dy) + pixel * 64);
      begin_products();
      UNROLL for (int j = 0; j < S::kTiles; ++j) multiply_held<1>(T(), sums[j], x[j], dy);
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                       : "memory");
    }
    end_products();
    UNROLL for (int j = 0; j < S::kTiles; ++j) pin(sums[j]);
    // The last warp to leave the stage fills it again.
    if (threadIdx.x % 32 == 0 &&
        atomicInc(&shared_.left[step % S::kStages], kWarps - 1) == kWarps - 1) {
      fetch(step + S::kStages);
    }
    __syncwarp();
  }

  static void store_slice(float* parts, int slice, const float (&sums)[16 * S::kOutputPlanes]) {
    const int lane = threadIdx.x % 32;
    const i64 tap =
        (team() * S::kFilterRows + filter_row()) * S::kTaps + slice / (2 * S::kInputPlanes);
    const int input = first_input() + slice % (2 * S::kInputPlanes) * 16 + lane / 4;
    float* to = parts + (tap * S::kInputs + input) * S::kOutputs + first_output() + lane % 4 * 2;
    UNROLL for (int j = 0; j < 8 * S::kOutputPlanes; ++j) {
      store(to + j % 2 * 8 * S::kOutputs + j / 2 * 8,
            Vector<float, 2>{sums[2 * j], sums[2 * j + 1]});
    }
  }

  const Map* maps_;
  Shared& shared_;
};

}  // namespace netlap::row_gradient
