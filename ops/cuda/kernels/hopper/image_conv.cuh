// The first layer of an image network on Hopper: a convolution of 4 channels with stride 2 along
// the rows, and the max pooling after it, so that the large tensor between them is never stored.
//
// Two pixels are 16 bytes, which is the pitch of the rows of a tensor-core operand. So an image row
// in shared memory is, as it lies, the matrix of all the windows along it. The filters are the
// other operand, and stay in registers. A block is one warpgroup: it takes 64 filters and goes down
// a band of one image, a row at a time.

template <class T>
inline u32 larger_pair(u32 a, u32 b) {
  if constexpr (T::kIsBfloat16) {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

/// `S` has the constants that offer_image_conv.cpp writes. `multiply(sums, filters, windows)` is
/// one wgmma over `S::kColumns` windows, which must be spelled out for their number.
template <class T, class S>
class ImageConv {
 public:
  ImageConv(const T* images, T* result) {
    int block = blockIdx.x;
    first_filter_ = block % (S::kFilters / 64) * 64;
    block /= S::kFilters / 64;
    first_pooled_x_ = block % S::kStrips * S::kStripWidth;
    block /= S::kStrips;
    first_pooled_y_ = block % S::kBands * S::kBandHeight;
    const i64 image = block / S::kBands;
    image_ = images + image * S::kHeight * S::kWidth * 4;
    result_ = result + image * S::kPooledHeight * S::kPooledWidth * S::kFilters + first_filter_;
    first_x_ = max(first_pooled_x_ * S::kPoolStrideX - S::kPoolPadX, 0);
  }

  template <class Multiply>
  void run(const T* weights, const T* bias, Multiply multiply) const {
    int pooled_y = first_pooled_y_;
    const int pooled_end = min(pooled_y + S::kBandHeight, S::kPooledHeight);
    const int first_y = max(pooled_y * S::kPoolStrideY - S::kPoolPadY, 0);
    UNROLL for (int i = 0; i < kAhead; ++i) fetch_for(first_y + i, i == 0);

    const int filter = first_filter_ + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    u32 filters[S::kTapsY * kSteps][4];
    UNROLL for (int step = 0; step < S::kTapsY * kSteps; ++step) {
      UNROLL for (int j = 0; j < 4; ++j) {
        const int depth = step % kSteps * 16 + j / 2 * 8 + threadIdx.x % 4 * 2;
        const T* from =
            weights + ((filter + j % 2 * 8) * S::kTapsY + step / kSteps) * S::kTapsX * 4 + depth;
        filters[step][j] = depth < S::kTapsX * 4 ? *reinterpret_cast<const u32*>(from) : 0;
      }
    }
    const float shift[2] = {bias ? float(bias[filter]) : 0.0F,
                            bias ? float(bias[filter + 8]) : 0.0F};

    u32 largest[S::kColumns / 4];
    UNROLL for (int j = 0; j < S::kColumns / 4; ++j) largest[j] = kLowest;
    NO_UNROLL for (int y = first_y; pooled_y < pooled_end; ++y) {
      float sums[S::kColumns / 2];
      UNROLL for (int j = 0; j < S::kColumns / 2; ++j) sums[j] = shift[j / 2 % 2];
      asm volatile("cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(kAhead - 1)
                   : "memory");
      __syncthreads();
      UNROLL for (int j = 0; j < S::kColumns / 2; ++j) asm volatile("" : "+f"(sums[j])::"memory");
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int j = 0; j < S::kTapsY * kSteps; ++j) {
        // Unswizzled: the next 8 values of a window lie 16 bytes on, the next 8 windows 128.
        const u32 windows = row_address(y * S::kStrideY + j / kSteps) + j % kSteps * 32;
        multiply(sums, filters[j], u64(windows >> 4) | u64(1) << 16 | u64(8) << 32);
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      fetch_for(y + kAhead, false);
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      UNROLL for (int j = 0; j < S::kColumns / 2; ++j) asm volatile("" : "+f"(sums[j])::"memory");

      u32 row[S::kColumns / 4];
      UNROLL for (int j = 0; j < S::kColumns / 4; ++j) {
        row[j] = y < S::kConvHeight ? pair_of(sums[2 * j], sums[2 * j + 1]) : kLowest;
        largest[j] = larger_pair<T>(largest[j], row[j]);
      }
      if (y == pooled_y * S::kPoolStrideY - S::kPoolPadY + S::kPoolY - 1) {
        write_row(largest, pooled_y++);
        UNROLL for (int j = 0; j < S::kColumns / 4; ++j) {
          largest[j] = S::kPoolY > S::kPoolStrideY ? row[j] : kLowest;
        }
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  static constexpr int kAhead = 3;  // rows of the result whose input is on its way
  static constexpr int kSteps = (S::kTapsX + 3) / 4;
  static constexpr int kPixels = 2 * S::kColumns + 4 * kSteps;
  static constexpr int kPitch = 144;  // bytes of one position's 64 results, and a gap between banks
  static constexpr u32 kLowest = T::kIsBfloat16 ? 0xff80ff80 : 0xfc00fc00;

  static u32 pair_of(float low, float high) { return u32(T(low).bits) | u32(T(high).bits) << 16; }
  static u32 shared_address() { return u32(__cvta_generic_to_shared(dynamic_shared())) & 0x3ffff; }
  /// The input's rows, counted with its padding, go round a ring of 16.
  static u32 row_address(u32 row) {
    return shared_address() + S::kColumns * kPitch + row % 16 * kPixels * 8;
  }

  /// Fetches the input rows that row `y` needs and the one before did not, or else all of them.
  void fetch_for(int y, bool all) const {
    UNROLL for (int tap = 0; tap < S::kTapsY; ++tap) {
      if (!all && tap < S::kTapsY - S::kStrideY) continue;
      const int row = y * S::kStrideY + tap;
      UNROLL for (int j = 0; j < (kPixels + 127) / 128; ++j) {
        const int pixel = threadIdx.x + 128 * j;
        const int x = 2 * first_x_ - S::kPadX + pixel;
        const bool inside = u32(row - S::kPadY) < S::kHeight && u32(x) < S::kWidth;
        const T* from = image_ + (inside ? ((row - S::kPadY) * S::kWidth + x) * 4 : 0);
        if (pixel >= kPixels) continue;
        asm volatile(
            "cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(row_address(row) + pixel * 8),
            "l"(from), "r"(inside ? 8 : 0)
            : "memory");
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  /// Turns the row channels-last through shared memory, and pools along it on the way out.
  void write_row(const u32 (&values)[S::kColumns / 4], int pooled_y) const {
    const u32 mine = shared_address() + threadIdx.x % 8 * kPitch + threadIdx.x / 32 * 32 +
                     threadIdx.x / 8 % 2 * 16;
    UNROLL for (int j = 0; j < S::kColumns / 8; ++j) {
      asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(
                       mine + j * 8 * kPitch),
                   "r"(values[2 * j]), "r"(values[2 * j + 1])
                   : "memory");
    }
    __syncthreads();
    const int chunk = threadIdx.x % 8;
    const int end = min(first_pooled_x_ + S::kStripWidth, S::kPooledWidth);
    for (int pooled_x = first_pooled_x_ + threadIdx.x / 8; pooled_x < end; pooled_x += 16) {
      Vector<u32, 4> best;
      UNROLL for (int j = 0; j < 4; ++j) best[j] = S::kRelu ? 0 : kLowest;
      UNROLL for (int tap = 0; tap < S::kPoolX; ++tap) {
        const int x = pooled_x * S::kPoolStrideX - S::kPoolPadX + tap;
        if (u32(x) >= S::kConvWidth) continue;
        const auto seen = load<4>(
            reinterpret_cast<const u32*>(dynamic_shared() + (x - first_x_) * kPitch) + chunk * 4);
        UNROLL for (int j = 0; j < 4; ++j) best[j] = larger_pair<T>(best[j], seen[j]);
      }
      T* to = result_ + i64(pooled_y * S::kPooledWidth + pooled_x) * S::kFilters + chunk * 8;
      store(reinterpret_cast<u32*>(to), best);
    }
  }

  const T* image_;
  T* result_;
  int first_filter_;
  int first_pooled_x_;
  int first_pooled_y_;
  int first_x_;  ///< the convolution's first column in this strip
};
