#pragma once

#include <optional>

#include "ops/cuda/codegen/fused_geometry.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/matmul.h"

namespace netlap::cuda {

/// A Fused tail as the epilogue of a matrix product. The fused kernels' generator writes it, so it
/// can have all that they have: any functions and types, further inputs that are broadcast,
/// strided, padded or packed, several outputs, and reductions down the columns.
struct TileEpilogue {
  static constexpr int64_t kTileRows = 128;

  FusedProblem tail;
  int64_t rows = 0;  ///< of the whole product
  int64_t columns = 0;

  /// It starts with the product's own epilogue, but for the bias of an unscaled one, which the
  /// kernel adds itself. Nothing if the tail reduces over anything but all the rows, or
  /// `chained_tail` declines it.
  static std::optional<TileEpilogue> of(const Chained& op, const GemmProblem& gemm);

  /// Has the tail take the product from each thread's registers, and gives the type that it expects
  /// there. That is FP32 if the product's own residual or activation comes before the rounding.
  DType take_from_registers(const GemmProblem& gemm);

  /// Has `threads` share a tile, each with 16 bytes of a row at a time. The caller's schedule
  /// decides the `splits` and the `batch`.
  Geometry geometry(int64_t tile_columns, int64_t threads) const;

  /// The registers that a thread fills with one batch's loads from memory.
  int64_t prefetch_registers(const Geometry& geometry) const;
  /// Those that it needs for the operands and the sums of its columns.
  int64_t column_registers(const Geometry& geometry) const;
};

}  // namespace netlap::cuda
