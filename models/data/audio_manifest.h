#pragma once

#include <filesystem>
#include <vector>

#include "models/audio/audio_input.h"
#include "models/audio/vocabulary.h"
#include "models/data/dataset.h"

namespace netlap {

/// Waveforms and their texts, for the CTC loss. Paths count from the manifest's folder. Clips are
/// padded with silence to a few lengths, each a bucket. A second input gets the mask of the samples
/// that are not padding. A few clips that cannot be opened stay in the data set as unreadable
/// samples (see unreadable.h).
std::shared_ptr<const Dataset> open_audio_manifest(const std::filesystem::path& path,
                                                   const std::vector<Signature>& inputs,
                                                   const Vocabulary& vocabulary,
                                                   const AudioOptions& audio,
                                                   std::optional<int64_t> most_unreadable = {});

}  // namespace netlap
