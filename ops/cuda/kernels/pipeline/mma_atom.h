#pragma once

#include <string>

#include "runtime/tensor/dtype.h"

namespace netlap::cuda {

/// The specialisation of wgmma.cuh's `MmaAtom` for operands of a 16-bit type and `columns` columns,
/// a multiple of 8 up to 256. It goes in a stage's `declarations`.
std::string mma_atom(DType operands, int64_t columns);

}  // namespace netlap::cuda
