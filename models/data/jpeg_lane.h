#pragma once

#include "models/data/staged_images.h"

namespace netlap {

/// Takes JPEG files from the disk to rows of a batch on a device, which decodes and resamples them.
/// It is for one thread.
class JpegLane {
 public:
  /// nvJPEG needs this many files at once to keep its engines busy, and more than 50 to decode
  /// Huffman codes on the multiprocessors.
  static constexpr int64_t kRowsAtOnce = 64;

  /// A device may miss damage that the CPU would report. With `only_intact`, it therefore gets only
  /// files that the CPU has decoded before. Throws a DeviceError if the device cannot decode.
  JpegLane(const ImageFiles& files, std::shared_ptr<SideQueue> queue, bool only_intact);

  bool has_own_engines() const { return decoder_->has_own_engines(); }

  /// Returns when the rows are in `batch`, with those that it has left for the CPU.
  std::vector<int64_t> decode(std::span<const BatchRow> rows, const Tensor& batch);

 private:
  struct Pending {
    BatchRow row;
    ImageFiles::Encoded file;
  };

  /// The pixels of all must fit in the scratch memory.
  bool decode_together(std::span<const Pending> group, const Tensor& batch);

  const ImageFiles& files_;
  bool only_intact_;
  std::shared_ptr<SideQueue> queue_;
  std::unique_ptr<DeviceJpegDecoder> decoder_;
  Memory scratch_;
};

}  // namespace netlap
