#pragma once

#include <atomic>
#include <deque>
#include <filesystem>

#include "models/data/dataset.h"
#include "models/files/image_layout.h"

namespace netlap {

/// A data set with an image file and a class for each sample. Beside whole samples it gives the
/// steps to them, so that a loader can leave the later ones to a GPU. All that is const may be
/// called from several threads at once.
class ImageFiles final : public Dataset {
 public:
  /// The input must fix the height and width.
  ImageFiles(Signature input, const ImageOptions& options);

  /// If the first file's label is kIgnoredClass, the samples have no target.
  void add(const std::filesystem::path& file, int64_t label);

  int64_t size() const override { return std::ssize(files_); }
  BatchTypes sample_types(int bucket) const override;
  NamedTensors sample(int64_t index, std::optional<uint64_t> variation) const override;
  std::string name_of(int64_t index) const override { return files_[index].path; }

  const std::string& input_name() const { return input_.name; }
  /// A sample without its image.
  NamedTensors labels(int64_t index) const;

  /// Reads and decodes the part of the image that the sample shows, into `room` if it fits there.
  Cutout cutout(int64_t index, std::optional<uint64_t> variation, const Tensor& room = {}) const;
  /// Resamples that on the CPU.
  Tensor resampled(const Cutout& cutout, std::optional<uint64_t> variation) const;
  /// The same as work for a device: the op, and the cut of pixels that lie densely at `pixels`.
  const ResampleImages& resampling() const { return resampling_; }
  static ImageCut cut_of(const void* pixels, ImageSize size, const Box& box,
                         std::optional<uint64_t> variation);

  /// A file for a device to decode, and the part of it that the sample shows.
  struct Encoded {
    std::string bytes;
    PixelRegion region;
    Box box;  ///< within the region
  };
  /// Nothing unless the file can be read and is a plain JPEG image, in which `cutout` has found no
  /// damage so far. With `whole`, the region is the whole image.
  std::optional<Encoded> encoded(int64_t index, std::optional<uint64_t> variation,
                                 bool whole) const;

 private:
  struct File {
    std::string path;
    int64_t label = 0;
    /// Its length when it was last decoded to its end, or 0.
    mutable std::atomic<size_t> intact_length = 0;
    mutable std::atomic<bool> may_be_plain = true;
  };

  Box box_in(ImageSize image, std::optional<uint64_t> variation) const;
  ImageSize result_size() const { return {layout_.format.height, layout_.format.width}; }

  Signature input_;
  ImageOptions options_;
  ImageLayout layout_;
  ResampleImages resampling_;
  std::deque<File> files_;
};

}  // namespace netlap
