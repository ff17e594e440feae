#pragma once

#include <optional>

#include "models/files/inputs.h"
#include "tools/cli/arguments.h"

namespace netlap {

/// Images that one input takes in turn, while the other inputs stay the same.
struct ImageSeries {
  InputSources sources;
  size_t place = 0;  ///< of the file in `sources` that stands for the images
  std::vector<std::filesystem::path> images;
};

/// The images among the operands after the model, in folders that -i names, and in more -i than the
/// model has inputs for. Nothing if there are none of those.
std::optional<ImageSeries> find_image_series(const Arguments& arguments, const Network& network,
                                             InputSources sources);

/// Gathers each output's rows for all images.
class StackedOutputs {
 public:
  /// The image was repeated to fill a `batch`, of which one row is kept. Throws an
  /// InputError if the shapes are not those of the earlier images.
  void add(const std::filesystem::path& image, const std::vector<Tensor>& outputs, int64_t batch);
  std::vector<Tensor> stacked() const;

 private:
  std::vector<std::vector<Tensor>> images_;
};

}  // namespace netlap
