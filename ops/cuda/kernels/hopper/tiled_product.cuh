// c = a b on Hopper's tensor cores, a tile at a time, for a kernel that goes on to work on each
// tile.
//
// A block of two warpgroups makes the tiles of 128 rows in one strip of `Columns` columns. Operands
// stream through a ring of shared-memory stages, 64 deep each, which runs on from one tile into the
// next, so the next tile's loads are in flight while the caller works on this one. Two blocks share
// a multiprocessor, which overlaps one's arithmetic with the other's memory traffic.

#ifdef __CUDACC_RTC__
/// Copies 16 bytes to chunk `chunk` of row `row` of such a matrix, or zeros if not `inside`.
inline void fetch(u32 matrix, int row, int chunk, const void* from, bool inside) {
  const u32 to = matrix + row * 128 + (chunk ^ row % 8) * 16;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
}
#endif

/// `Shape` has the constants kRows, kDepth, kColumns (of a tile), kStages, kStrideA, kStrideB,
/// kRowMajorB, kSplits (the blocks that share a strip) and kBackwards (the order of the tiles).
template <class T, class Shape>
class TiledProduct {
 public:
  /// `bias` may be null.
  TiledProduct(const T* a, const T* b, const T* bias, int split, int first_column)
      : a_(a),
        b_(b + i64(first_column) * (Shape::kRowMajorB ? 1 : Shape::kStrideB)),
        bias_(bias ? bias + first_column : nullptr),
        split_(split) {
#ifdef __CUDACC_RTC__
    UNROLL for (int j = 0; j < Shape::kStages - 1; ++j) fetch_stage(j);
#endif
  }

  /// Makes this block's next tile. False if there is none. All threads must call.
  bool next() {
    if (split_ + ++tile_ * Shape::kSplits >= kTiles) return false;
    compute();
    __syncthreads();
    return true;
  }

  i64 first_row() const { return first_row_of(tile_); }
  T* at(int row, int column) const {
    return reinterpret_cast<T*>(dynamic_shared() + Shape::kStages * kStageBytes) + row * kPitch +
           column;
  }

  /// Shared memory that the caller may use after the last tile. All threads must call.
  void* release() const {
    __syncthreads();
    return at(0, 0);
  }

 private:
  static constexpr int kTiles = (Shape::kRows + 127) / 128;
  static constexpr int kSlabs = (Shape::kDepth + 63) / 64;
  static constexpr int kStageBytes = (128 + Shape::kColumns) * 128;
  static constexpr int kPitch =
      Shape::kColumns + 8;  // puts the 8 rows of a store in different banks

  i64 first_row_of(int tile) const {
    const int number = split_ + tile * Shape::kSplits;
    return i64(Shape::kBackwards ? kTiles - 1 - number : number) * 128;
  }

#ifdef __CUDACC_RTC__
  static u32 stage_address(int step) {
    return u32(__cvta_generic_to_shared(dynamic_shared())) + step % Shape::kStages * kStageBytes;
  }

  /// A step is one slab of one tile. Past the last, only an empty group is committed.
  void fetch_stage(int step) const {
    const int tile = step / kSlabs;
    if (split_ + tile * Shape::kSplits < kTiles) {
      const int row = threadIdx.x / 8;
      const int chunk = threadIdx.x % 8;
      const int slab = step % kSlabs * 64;
      const bool is_deep_enough = Shape::kDepth % 64 == 0 || slab + chunk * 8 < Shape::kDepth;
      const u32 a = stage_address(step);
      const u32 b = a + 128 * 128;
      const i64 top = first_row_of(tile) + row;
      UNROLL for (int j = 0; j < 4; ++j) {
        const bool inside =
            is_deep_enough && (Shape::kRows % 128 == 0 || top + 32 * j < Shape::kRows);
        const T* from = a_ + (top + 32 * j) * Shape::kStrideA + slab + chunk * 8;
        fetch(a, row + 32 * j, chunk, inside ? from : a_, inside);
      }
      UNROLL for (int j = 0; j < Shape::kColumns / 32; ++j) {
        const int depth = slab + row + j % 2 * 32;
        const bool inside =
            Shape::kRowMajorB ? Shape::kDepth % 64 == 0 || depth < Shape::kDepth : is_deep_enough;
        const T* from = Shape::kRowMajorB
                            ? b_ + i64(depth) * Shape::kStrideB + j / 2 * 64 + chunk * 8
                            : b_ + i64(row + 32 * j) * Shape::kStrideB + slab + chunk * 8;
        fetch(b, row + 32 * j, chunk, inside ? from : b_, inside);
      }
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  void compute() const {
    float sums[Shape::kColumns / 2] = {};
    NO_UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
      const int step = tile_ * kSlabs + slab;
      asm volatile(
          "cp.async.wait_group %0; fence.proxy.async.shared::cta;" ::"n"(Shape::kStages - 2)
          : "memory");
      // This also says that all are done with the last step's stage, and with the last tile.
      __syncthreads();
      const u32 a = stage_address(step) + threadIdx.x / 128 * 64 * 128;
      const u32 b = stage_address(step) + 128 * 128;
      UNROLL for (int j = 0; j < Shape::kColumns / 2;
                  ++j) asm volatile("" : "+f"(sums[j])::"memory");
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int j = 0; j < 4; ++j) {
        multiply<Shape::kRowMajorB>(T(), sums, matrix_descriptor(a + j * 32),
                                    matrix_descriptor(b + j * (Shape::kRowMajorB ? 2048 : 32)));
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      fetch_stage(step + Shape::kStages - 1);
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      UNROLL for (int j = 0; j < Shape::kColumns / 2;
                  ++j) asm volatile("" : "+f"(sums[j])::"memory");
    }
    const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    UNROLL for (int j = 0; j < Shape::kColumns / 4; ++j) {
      const int column = j / 2 * 8 + threadIdx.x % 4 * 2;
      float low = sums[2 * j];
      float high = sums[2 * j + 1];
      if (bias_) {
        const auto bias = load<2>(bias_ + column);
        low += bias[0];
        high += bias[1];
      }
      store(at(row + j % 2 * 8, column), Vector<T, 2>{T(low), T(high)});
    }
  }
#else
  // The host has no tensor cores; this lets the tests run all that surrounds them.
  void compute() const {
    __syncthreads();
    for (int i = threadIdx.x; i < 128 * Shape::kColumns; i += blockDim.x) {
      const int row = i / Shape::kColumns;
      const int column = i % Shape::kColumns;
      float sum = bias_ ? float(bias_[column]) : 0;
      for (int k = 0; k < Shape::kDepth && first_row() + row < Shape::kRows; ++k) {
        sum += a_[(first_row() + row) * Shape::kStrideA + k] *
               b_[Shape::kRowMajorB ? k * Shape::kStrideB + column : column * Shape::kStrideB + k];
      }
      *at(row, column) = T(sum);
    }
  }
#endif

  const T* a_;
  const T* b_;
  const T* bias_;
  int split_;
  int tile_ = -1;
};
