#pragma once

#include <optional>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/codegen/window_axes.h"

namespace netlap::cuda {

/// A product as the main loop of a Hopper kernel reads it. For a convolution, the depth is walked
/// once for each tap, and TMA gathers the rows of a; see implicit_gemm.cuh.
struct ImplicitGemm {
  GemmProblem gemm;  ///< for one tap; a row-major b has its taps in reverse order
  TensorMap a;
  TensorMap b;
  int64_t taps = 1;
  int64_t tap_stride = 0;  ///< along the inner axis of b
  std::vector<WindowAxis> window;

  /// What `wgmma_problem` takes, any other ungrouped convolution within TMA's limits, and the data
  /// gradient of one with unit strides. A box of a has `box_rows` rows.
  static std::optional<ImplicitGemm> of(const Call& call, int64_t box_rows);
  /// The same for a product of 8-bit operands. Its maps take each pair of bytes for one element.
  static std::optional<ImplicitGemm> of_quantized(const Call& call);

  /// Its sizes as `KTile` reads them, and then a kernel's `own`.
  Code::Constants constants(const Code::Constants& own) const;

  /// The elements in a row of a box.
  int64_t tile_depth() const { return a.box.back() * 2 / size_of(gemm.types.a); }
};

}  // namespace netlap::cuda
