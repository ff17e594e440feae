#pragma once

#include <cstdint>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// Uniform in [low, high), then converted to the type. The same on every machine for one seed.
Tensor random_uniform(const TensorType& type, uint64_t seed, double low = -1, double high = 1);

}  // namespace netlap
