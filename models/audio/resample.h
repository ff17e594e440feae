#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace netlap {

/// The same sound at another rate, in `ceil(size * to / from)` samples. Flat up to 90% of the lower
/// Nyquist frequency, and 80 dB down from that frequency on.
std::vector<float> resample(std::span<const float> samples, int64_t from, int64_t to);

}  // namespace netlap
