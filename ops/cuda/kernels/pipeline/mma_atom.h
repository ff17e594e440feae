#pragma once

#include <string>

#include "runtime/tensor/dtype.h"

namespace netlap::cuda {

/// The specialisation of wgmma.cuh's `MmaAtom` for operands of a 16-bit type and `columns` columns,
/// a multiple of 8 up to 256. It goes in a stage's `declarations`.
std::string mma_atom(DType operands, int64_t columns);

/// The same for `ByteMmaAtom`, whose operands are two 8-bit integers or two 8-bit floats. Above 32,
/// `columns` is a multiple of 16.
std::string byte_mma_atom(DType a, DType b, int64_t columns);

}  // namespace netlap::cuda
