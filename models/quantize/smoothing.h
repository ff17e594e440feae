#pragma once

#include <span>

#include "models/quantize/layers.h"

namespace netlap {

/// SmoothQuant (Xiao et al. 2023). One INT8 scale serves a tensor badly if a few of its channels
/// are far larger than the rest, as they are after many norms and GELUs. The input of `readers` is
/// then divided by these factors, one for each channel, and their weights are multiplied by them.
///
/// `largest` has each channel's greatest magnitude. Empty if the channels are even enough.
std::vector<float> smoothing_factors(std::span<const float> largest,
                                     std::span<const WeightedLayer* const> readers);

}  // namespace netlap
