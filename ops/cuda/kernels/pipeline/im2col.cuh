// A convolution as an implicit GEMM: a row of the matrix a is an output position, and its columns
// are the input channels under each tap in turn. TMA's im2col mode gathers them, with the padding.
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

}  // namespace netlap
