#include "models/data/open_datasets.h"

#include <algorithm>
#include <set>

#include "models/data/array_dataset.h"
#include "models/data/audio_manifest.h"
#include "models/data/idx_dataset.h"
#include "models/data/image_folder.h"
#include "models/data/image_splits.h"
#include "models/files/file_kind.h"
#include "models/files/saved_image_options.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// As IDX files or as a file each. Any .npy files beside those, such as statistics, do not count.
bool is_folder_of_images(const fs::path& path) {
  return is_folder(path) && (!holds_arrays(path) || !list_classes(path).empty() ||
                             !find_idx_images(path, IdxPart::Training).empty());
}

const Signature& sole_input(const Network& network, std::string_view data) {
  if (network.inputs().size() == 1) return network.inputs()[0];
  fail("{} can feed one input, but the model has {}; use an .npz file with an array for each", data,
       network.inputs().size());
}

Datasets open_idx(const Network& network, const DataSources& sources, const fs::path& images) {
  const Signature& input = sole_input(network, "IDX files");
  fs::path others = sources.validation;
  if (others.empty() && is_folder(sources.training)) others = sources.training;
  if (is_folder(others)) others = find_idx_images(others, IdxPart::Test);
  if (others.empty() && !sources.validation.empty()) {
    fail("{} holds no IDX test images", sources.validation.string());
  }
  return {open_idx_dataset(images, input),
          others.empty() ? nullptr : open_idx_dataset(others, input)};
}

/// 0 unless the first output is [batch, classes].
int64_t scored_classes(const Network& network) {
  if (network.outputs().empty()) return 0;
  const Signature& scores = network.outputs()[0];
  return scores.shape && scores.shape->size() == 2 ? scores.shape->back().size.value_or(0) : 0;
}

ImageSplits splits_of(const Network& network, const DataSources& sources) {
  if (sources.folders_are_classes) return {sources.training};
  return find_image_splits(sources.training, scored_classes(network));
}

/// See `DataSources::classes`.
std::vector<std::string> numbered_classes(const fs::path& folder, const DataSources& sources) {
  const std::vector<std::string> present = list_classes(folder);
  const std::set<std::string> known(sources.classes.begin(), sources.classes.end());
  return std::ranges::includes(known, present) ? sources.classes : present;
}

std::shared_ptr<const Dataset> open_classes(const Network& network, const DataSources& sources,
                                            const fs::path& folder,
                                            const std::vector<std::string>& classes) {
  if (folder.empty()) return nullptr;
  const ImageOptions options = image_options_of(network, sources);
  return open_image_folder(folder, classes, sole_input(network, "a folder of images"),
                           options.size.value(), options);
}

Datasets open_images(const Network& network, const DataSources& sources) {
  ImageSplits splits = splits_of(network, sources);
  if (!sources.validation.empty()) splits.validation = sources.validation;
  const std::vector<std::string> classes = numbered_classes(splits.training, sources);
  return {open_classes(network, sources, splits.training, classes),
          open_classes(network, sources, splits.validation, classes), classes};
}

OpenSplit open_image_split(const Network& network, const DataSources& sources, Split preferred) {
  if (list_classes(sources.training).empty()) {
    const ImageOptions options = image_options_of(network, sources);
    return {open_unlabelled_images(sources.training, sole_input(network, "a folder of images"),
                                   options.size.value(), options)};
  }
  const ImageSplits splits = splits_of(network, sources);
  const bool validates = preferred == Split::Validation && !splits.validation.empty();
  const std::vector<std::string> classes = numbered_classes(splits.training, sources);
  return {open_classes(network, sources, validates ? splits.validation : splits.training, classes),
          classes};
}

std::shared_ptr<const Dataset> open_file(const Network& network, const DataSources& sources,
                                         const fs::path& path) {
  if (path.empty()) return nullptr;
  if (holds_arrays(path)) return open_array_dataset(path, network.inputs(), sources.target);
  if (sources.vocabulary) {
    return open_audio_manifest(path, network.inputs(), *sources.vocabulary, sources.audio,
                               sources.most_unreadable);
  }
  fail(
      "cannot tell what {} is: expected an .npz file, IDX images, a folder of images a class, or "
      "a manifest of audio files with --vocab and, to train on it, --loss ctc",
      path.string());
}

}  // namespace

ImageOptions image_options_of(const Network& network, const DataSources& sources) {
  ImageOptions options = or_saved(sources.image, network);
  if (!options.size) options.size = sources.image_size;
  return options;
}

Datasets open_datasets(const Network& network, const DataSources& sources) {
  for (const fs::path& path : {sources.training, sources.validation}) {
    std::error_code ignored;
    if (!path.empty() && !fs::exists(path, ignored)) fail("{} does not exist", path.string());
  }
  try {
    if (is_idx_images(sources.training)) return open_idx(network, sources, sources.training);
    if (is_folder_of_images(sources.training)) {
      const fs::path images = find_idx_images(sources.training, IdxPart::Training);
      return images.empty() ? open_images(network, sources) : open_idx(network, sources, images);
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot read {}: {}", error.path1().string(), error.code().message());
  }
  if (sources.training.empty()) fail("the path of the training data is empty");
  return {open_file(network, sources, sources.training),
          open_file(network, sources, sources.validation)};
}

OpenSplit open_split(const Network& network, const DataSources& sources, Split preferred) {
  if (!is_folder_of_images(sources.training)) return {open_datasets(network, sources).training};
  const fs::path training = find_idx_images(sources.training, IdxPart::Training);
  const fs::path test = find_idx_images(sources.training, IdxPart::Test);
  if (training.empty() && test.empty()) return open_image_split(network, sources, preferred);
  const bool tests = training.empty() || (preferred == Split::Validation && !test.empty());
  const fs::path& images = tests ? test : training;
  notice("reading " + images.string());
  return {open_idx_dataset(images, sole_input(network, "IDX files"))};
}

}  // namespace netlap
