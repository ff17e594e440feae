// The first layer of an image network on Hopper: a convolution of 4 channels with stride 2 along
// the rows, and the max pooling after it, so that the large tensor between them is never stored.
//
// Two pixels are 16 bytes, which is the pitch of the rows of an unswizzled wgmma operand. So an
// image row in shared memory is, as it lies, the im2col matrix of all the windows along it, and
// serves as b. The filters are a, and stay in registers. A block is one warpgroup: it takes 64
// filters and goes down a band of one image, a row at a time. The rows arrive by cp.async, since a
// pixel's 8 bytes are less than TMA's alignment.
#include "ops/cuda/kernels/pipeline/wgmma.cuh"
#include "ops/cuda/kernels/portable/warp_mma.cuh"

namespace netlap::image_conv {

/// `S` has the constants that offer_image_conv.cpp writes.
template <class T, class S>
class Block {
 public:
  Block(const T* images, T* result) {
    int block = blockIdx.x;
    first_filter_ = block % (S::kFilters / 64) * 64;
    block /= S::kFilters / 64;
    first_pooled_x_ = block % S::kStrips * S::kStripWidth;
    block /= S::kStrips;
    first_pooled_y_ = block % S::kBands * S::kBandHeight;
    const i64 image = block / S::kBands;
    image_ = images + image * S::kHeight * S::kWidth * 4;
    result_ = result + image * S::kPooledHeight * S::kPooledWidth * S::kFilters + first_filter_;
    first_x_ = scalar::max(first_pooled_x_ * S::kPoolStrideX - S::kPoolPadX, 0);
  }

  /// `bias` may be null.
  void run(const T* weights, const T* bias) const {
    int pooled_y = first_pooled_y_;
    const int pooled_end = scalar::min<int>(pooled_y + S::kBandHeight, S::kPooledHeight);
    const int first_y = scalar::max(pooled_y * S::kPoolStrideY - S::kPoolPadY, 0);
    UNROLL for (int i = 0; i < kRowsAhead; ++i) load_input_of(first_y + i, i == 0);

    const int filter = first_filter_ + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    u32 filters[kSteps][4];
    load_filters(weights, filter, filters);
    const float shift[2] = {bias ? float(bias[filter]) : 0.0F,
                            bias ? float(bias[filter + 8]) : 0.0F};

    u32 largest[kPairs];
    UNROLL for (int i = 0; i < kPairs; ++i) largest[i] = kLowest;
    NO_UNROLL for (int y = first_y; pooled_y < pooled_end; ++y) {
      float d[2 * kPairs];
      UNROLL for (int i = 0; i < 2 * kPairs; ++i) d[i] = shift[i / 2 % 2];
      convolve_row(y, filters, d);
      u32 row[kPairs];
      UNROLL for (int i = 0; i < kPairs; ++i) {
        row[i] = y < S::kConvHeight ? pair_of(d[2 * i], d[2 * i + 1]) : kLowest;
        largest[i] = max_pair(T(), largest[i], row[i]);
      }
      if (y == pooled_y * S::kPoolStrideY - S::kPoolPadY + S::kPoolY - 1) {
        write_row(largest, pooled_y++);
        UNROLL for (int i = 0; i < kPairs; ++i) {
          largest[i] = S::kPoolY > S::kPoolStrideY ? row[i] : kLowest;
        }
      }
    }
    cp_async_wait<0>();
  }

 private:
  static constexpr int kRowsAhead = 3;  ///< rows of the result whose input is in flight
  static constexpr int kStepsPerRow = (S::kTapsX + 3) / 4;  ///< wgmma's 16 values are 4 taps
  static constexpr int kSteps = S::kTapsY * kStepsPerRow;
  static constexpr int kPixels = 2 * S::kColumns + 4 * kStepsPerRow;  ///< of a row of the ring
  static constexpr int kPairs = S::kColumns / 4;  ///< a thread's share of a row of the result
  static constexpr u32 kLowest = kIsBfloat16<T> ? 0xff80ff80 : 0xfc00fc00;  ///< -infinity, twice

  /// Unlike `pack_pair` this is not volatile, so the rows of padding can skip it.
  static u32 pair_of(float low, float high) { return u32(T(low).bits) | u32(T(high).bits) << 16; }

  /// Shared memory holds a row of the result, and then a ring of input rows, padding included.
  static u32 result_address() { return shared_address(dynamic_shared()) & 0x3ffff; }
  static u32 row_address(u32 row) {
    return result_address() + S::kColumns * S::kPitch + row % S::kRingRows * kPixels * 8;
  }

  /// This thread's part of a: that of `filter`, and of the eighth after it.
  static void load_filters(const T* weights, int filter, u32 (&filters)[kSteps][4]) {
    UNROLL for (int step = 0; step < kSteps; ++step) {
      UNROLL for (int i = 0; i < 4; ++i) {
        const int k = step % kStepsPerRow * 16 + i / 2 * 8 + threadIdx.x % 4 * 2;
        const int row = (filter + i % 2 * 8) * S::kTapsY + step / kStepsPerRow;
        const T* from = weights + row * S::kTapsX * 4 + k;
        filters[step][i] = k < S::kTapsX * 4 ? *reinterpret_cast<const u32*>(from) : 0;
      }
    }
  }

  /// Starts to load the input rows that row `y` needs and the one before did not, or else all.
  void load_input_of(int y, bool all) const {
    UNROLL for (int tap = 0; tap < S::kTapsY; ++tap) {
      if (!all && tap < S::kTapsY - S::kStrideY) continue;
      const int row = y * S::kStrideY + tap;
      UNROLL for (int first = 0; first < kPixels; first += 128) {
        const int pixel = first + threadIdx.x;
        const int x = 2 * first_x_ - S::kPadX + pixel;
        const bool inside = u32(row - S::kPadY) < S::kHeight && u32(x) < S::kWidth;
        const T* from = image_ + (inside ? ((row - S::kPadY) * S::kWidth + x) * 4 : 0);
        if (pixel < kPixels) cp_async_8(row_address(row) + pixel * 8, from, inside);
      }
    }
    cp_async_commit();
  }

  void convolve_row(int y, const u32 (&filters)[kSteps][4], float (&d)[2 * kPairs]) const {
    cp_async_wait<kRowsAhead - 1>();
    fence_async_proxy();
    __syncthreads();
    fence_accumulators(d);
    wgmma_fence();
    // The next 8 values of a window lie 16 bytes on, and the next 8 windows 128.
    const u64 layout = matrix_descriptor(0, 16, 128, Swizzle::kNone);
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const u32 windows =
          row_address(y * S::kStrideY + step / kStepsPerRow) + step % kStepsPerRow * 32;
      wgmma<T, false>(d, filters[step], layout | windows / 16);
    }
    wgmma_commit();
    load_input_of(y + kRowsAhead, false);
    wgmma_wait<0>();
    fence_accumulators(d);
  }

  /// Turns the row channels-last through shared memory, and pools along it on the way out.
  void write_row(const u32 (&values)[kPairs], int pooled_y) const {
    const u32 mine = result_address() + threadIdx.x % 8 * S::kPitch + threadIdx.x / 32 * 32 +
                     threadIdx.x / 8 % 2 * 16;
    UNROLL for (int i = 0; i < kPairs / 2; ++i) {
      stmatrix_transposed(mine + i * 8 * S::kPitch, values[2 * i], values[2 * i + 1]);
    }
    __syncthreads();
    const int chunk = threadIdx.x % 8;
    const int end = scalar::min<int>(first_pooled_x_ + S::kStripWidth, S::kPooledWidth);
    for (int pooled_x = first_pooled_x_ + threadIdx.x / 8; pooled_x < end; pooled_x += 16) {
      Vector<u32, 4> best;
      UNROLL for (int i = 0; i < 4; ++i) best[i] = S::kRelu ? 0 : kLowest;
      UNROLL for (int tap = 0; tap < S::kPoolX; ++tap) {
        const int x = pooled_x * S::kPoolStrideX - S::kPoolPadX + tap;
        if (u32(x) >= S::kConvWidth) continue;
        const char* channels = dynamic_shared() + (x - first_x_) * S::kPitch;
        const auto seen = load<4>(reinterpret_cast<const u32*>(channels) + chunk * 4);
        UNROLL for (int i = 0; i < 4; ++i) best[i] = max_pair(T(), best[i], seen[i]);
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

}  // namespace netlap::image_conv
