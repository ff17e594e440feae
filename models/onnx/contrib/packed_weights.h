#pragma once

#include "runtime/tensor/tensor.h"

namespace netlap::onnx {

/// A matrix whose rows are quantised in blocks. Each row's codes begin at a whole byte, with the
/// first in the lowest bits, and there may be spare ones at its end.
struct PackedWeights {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t bits = 4;
  int64_t block = 0;  ///< how many columns share a scale
  Tensor codes;       ///< u8
  Tensor scales;      ///< one for each block of each row
  Tensor zeros;       ///< likewise: packed as the codes are, or floats; if absent, the middle code
  Tensor blocks;      ///< each column's block, if they are not consecutive
};

/// The real matrix, in the type of the scales. It is made in one pass, because folding the same
/// arithmetic as nodes would keep several tensors of its size for each layer of a large model.
Tensor dequantized(const PackedWeights& weights);

}  // namespace netlap::onnx
