#pragma once

#include <array>

#include "ops/primitives/fused.h"

namespace netlap::cpu {

// Loops over runs of elements: the instruction set of the fused kernels' interpreter. A lane of
// type T holds a `Widened<T>`.

/// `rows` runs of `columns` elements. Strides count elements. In lanes the runs have no gaps.
struct Tile {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

using LoadLanes = void (*)(const void* memory, const Tile& tile, void* lanes);
using StoreLanes = void (*)(const void* lanes, const Tile& tile, void* memory);
/// Returns false if it divided an integer by zero.
using ApplyLanes = bool (*)(const std::array<const void*, 3>& args, void* result, int64_t count);
/// Folds each row of the tile, or else each column, into its own total. Totals take 8 bytes each.
using FoldLanes = void (*)(const void* lanes, const Tile& tile, bool rows, void* totals);

struct Folder {
  void (*begin)(void* totals, int64_t count);
  FoldLanes fold;
  void (*end)(const void* totals, void* lanes, int64_t count);
};

LoadLanes loader(DType dtype);
StoreLanes storer(DType dtype);
/// `operand` is the type of the last argument.
ApplyLanes applier(Fn fn, DType operand, DType result);
Folder folder(Fn combine, DType dtype);

}  // namespace netlap::cpu
