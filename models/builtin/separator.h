#pragma once

#include <cstdint>

#include "models/network.h"

namespace netlap {

/// The audio-visual speech separator of bench/workloads.py, with PyTorch's parameter names:
/// (spectrogram [batch, 512, 256, 2], faces [batch, 100, 512]) to mask [batch, 256, 512].
Network separator(uint64_t seed);

}  // namespace netlap
