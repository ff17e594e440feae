// Loads the operands of a product, one K tile at a time. For a convolution, a row of the matrix a
// is an output position, and its columns are the input channels under each tap in turn. TMA's
// im2col mode gathers them, with the padding.
#include "ops/cuda/kernels/pipeline/tma.cuh"
#include "ops/cuda/kernels/portable/sliding_window.cuh"

namespace netlap {

/// Loads a box of a: 64 channels under one tap, for the output positions from `row` on.
template <SlidingWindow kWindow>
inline void load_im2col(void* to, Mbarrier& barrier, const TensorMap& map, int channel, u32 row,
                        u32 tap) {
  constexpr SlidingWindow window = kWindow;
  int pixel[window.rank];
  u16 offsets[window.rank];
  UNROLL for (int i = 0; i < window.rank; ++i) {
    const SlidingWindow::Axis axis = window.axes[i];
    pixel[i] = int(row % axis.outputs) * axis.stride - axis.pad;
    offsets[i] = tap % axis.taps * axis.dilation;
    row /= axis.outputs;
    tap /= axis.taps;
  }
  tma_load_im2col(to, barrier, map, channel, pixel, row, offsets);
}

/// 64 steps of the depth of a 16-bit product. `S` has the constants of `ImplicitGemm::constants`.
template <class S, SlidingWindow kWindow>
class KTile {
 public:
  static constexpr int kDepth = 64;
  static constexpr int kTaps = kWindow.taps();
  static constexpr int kCountOfTap = (S::kDepth + kDepth - 1) / kDepth;
  static constexpr int kCount = kTaps * kCountOfTap;

  /// Where a box starts in a matrix.
  struct Corner {
    int inner, outer;
  };

  explicit KTile(int number)
      : tap_(kTaps == 1 ? 0 : number / kCountOfTap), k_((number - tap_ * kCountOfTap) * kDepth) {}

  void load_a(void* to, Mbarrier& full, const TensorMap& map, int row) const {
    if constexpr (kWindow.rank == 0) {
      tma_load(to, full, map, k_, row);
    } else {
      load_im2col<kWindow>(to, full, map, k_, row < S::kRows ? row : 0, tap_);
    }
  }

  /// The box may run on into the next tap, where it meets zeros of a or unused columns of c.
  Corner box_of_b(int column) const {
    const int filter = (S::kRowMajorB ? kTaps - 1 - tap_ : tap_) * S::kTapStride;
    return S::kRowMajorB ? Corner{filter + column, k_} : Corner{filter + k_, column};
  }

 private:
  int tap_;
  int k_;
};

}  // namespace netlap
