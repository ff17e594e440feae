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
  int64_t image_size = 224;  ///< where the model leaves it open, and `image` has none
  ImageOptions image;
  bool folders_are_classes = false;        ///< even if they look like splits
  std::optional<int64_t> most_unreadable;  ///< see unreadable.h
  std::optional<Vocabulary> vocabulary;
  AudioOptions audio;
  std::string target;  ///< the array of labels in an array file, unless that is kTarget
  /// The model's names for its classes, by number. If they include every class of a folder of
  /// images, the images get these numbers. Otherwise its classes are numbered in sorted order.
  std::vector<std::string> classes;
};

/// Throws an InputError that says what is wrong with the data, or why the model cannot take it.
Datasets open_datasets(const Network& network, const DataSources& sources);

enum class Split : uint8_t { Training, Validation };

/// One data set, for a command that does not train.
struct OpenSplit {
  std::shared_ptr<const Dataset> data;
  std::vector<std::string> classes;  ///< see `Datasets::classes`
};

/// Opens `sources.training`. If that is a folder with both splits, it opens only the `preferred`
/// one. Labels are optional: arrays may lack them, and a folder may hold images and no classes.
OpenSplit open_split(const Network& network, const DataSources& sources, Split preferred);

/// How images are prepared: as `sources` says, or else as the network was trained. It has a size.
ImageOptions image_options_of(const Network& network, const DataSources& sources);

}  // namespace netlap
