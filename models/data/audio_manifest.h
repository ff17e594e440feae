#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "models/audio/audio_input.h"
#include "models/audio/vocabulary.h"
#include "models/data/dataset.h"

namespace netlap {

struct ManifestRow {
  int64_t line = 0;  ///< from 1
  std::string file;
  std::string text;
};

/// A row is an audio file's path, a separator (tab, comma, semicolon, bar or space) and the text.
/// Either may be in double quotes. A byte order mark, a heading and empty rows are skipped. `name`
/// is for messages.
std::vector<ManifestRow> parse_manifest(std::string_view content, const std::string& name);

/// Waveforms and their texts, for the CTC loss. Paths count from the manifest's folder. Clips are
/// padded with silence to a few lengths, each a bucket. A second input gets the mask of the samples
/// that are not padding.
std::shared_ptr<const Dataset> open_audio_manifest(const std::filesystem::path& path,
                                                   const std::vector<Signature>& inputs,
                                                   const Vocabulary& vocabulary,
                                                   const AudioOptions& audio);

}  // namespace netlap
