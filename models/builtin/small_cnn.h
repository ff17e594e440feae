#pragma once

#include <cstdint>

#include "models/network.h"

namespace netlap {

/// An untrained classifier of 28x28 grey images into ten classes: two convolutions, each with batch
/// norm and pooling, and two linear layers with dropout between them.
Network small_cnn(uint64_t seed);

}  // namespace netlap
