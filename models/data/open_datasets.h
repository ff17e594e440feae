#pragma once

#include <filesystem>
#include <optional>

#include "models/audio/audio_input.h"
#include "models/audio/vocabulary.h"
#include "models/data/dataset.h"
#include "models/files/image_input.h"

namespace netlap {

struct DataSources {
  /// An .npz or .safetensors file, IDX images or their folder, a folder of images a class, or with
  /// a vocabulary a manifest of audio files and texts.
  std::filesystem::path training;
  /// Of the same kind. If empty, what the training folder holds for it, if anything.
  std::filesystem::path validation;
  int64_t image_size = 224;  ///< where the model leaves it open
  ImageOptions image;
  bool folders_are_classes = false;        ///< even if they look like splits
  std::optional<int64_t> most_unreadable;  ///< see unreadable.h
  std::optional<Vocabulary> vocabulary;
  AudioOptions audio;
};

/// Throws an InputError that says what is wrong with the data, or why the model cannot take it.
Datasets open_datasets(const Network& network, const DataSources& sources);

}  // namespace netlap
