#pragma once

#include <filesystem>
#include <span>

#include "models/network.h"

namespace netlap {

/// How a model wants its audio. The defaults are those of wav2vec2.
struct AudioOptions {
  int64_t rate = 16000;
  bool normalize = true;  ///< a waveform to zero mean and unit variance

  /// From the preprocessor_config.json that transformers keeps beside a model, if there is one.
  static AudioOptions beside(const std::filesystem::path& model);
};

/// To zero mean and unit variance.
void normalize_waveform(std::span<float> samples);

/// A batch of one, in the input's declared type. An input [samples], [batch, samples] or
/// [batch, 1, samples] gets the waveform, and [batch, 80 or 128, frames] gets Whisper's log-mel
/// spectrogram. Where the length is fixed, silence fills it up, and a longer clip is cut with a
/// notice.
Tensor audio_input(const std::filesystem::path& path, const Signature& input,
                   const AudioOptions& options = {});

}  // namespace netlap
