#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace netlap {

/// Whether no sample is above -80 dB of full scale, which leaves room for the dither of 16 bits.
bool is_silent(std::span<const float> samples);

/// Cuts a recording at `rate` into pieces of at most `longest` samples, each at the quietest moment
/// of its last third. Returns where the pieces end.
std::vector<int64_t> cut_at_pauses(std::span<const float> samples, int64_t rate, int64_t longest);

}  // namespace netlap
