#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// Writes a waveform with full scale at 1 as a 16-bit mono WAV file. All axes but one must have
/// size 1. Louder samples are clipped, with a notice.
void write_wave(const std::filesystem::path& path, const Tensor& waveform, int64_t rate);

/// The sample rate of a synthesiser, from the files beside it: Piper's MODEL.onnx.json, or the
/// config.json of transformers.
std::optional<int64_t> synthesis_rate(const std::filesystem::path& model);

}  // namespace netlap
