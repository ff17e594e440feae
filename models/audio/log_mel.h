#pragma once

#include <span>

#include "runtime/tensor/tensor.h"

namespace netlap {

constexpr int64_t kLogMelRate = 16000;
constexpr int64_t kLogMelHop = 160;
/// The frames that Whisper hears at once, which are 30 s, whatever its export declares.
constexpr int64_t kWhisperWindow = 3000;

/// Whisper's features of a clip at kLogMelRate: f32 [bands, size / kLogMelHop].
Tensor log_mel(std::span<const float> samples, int64_t bands);

}  // namespace netlap
