#pragma once

#include "models/data/staged_images.h"

namespace netlap {

/// Takes JPEG files from the disk to rows of a batch on a device, which decodes and resamples them.
/// It is for one thread.
class JpegLane {
 public:
  /// Throws a DeviceError if the device cannot decode on that hardware.
  JpegLane(const ImageFiles& files, std::shared_ptr<SideQueue> queue, JpegHardware hardware);

  bool has_own_engines() const { return hardware_ == JpegHardware::Engines; }
  /// nvJPEG needs many files at once to keep its engines busy, and more than 50 to decode Huffman
  /// codes on the multiprocessors.
  int64_t rows_at_once() const { return has_own_engines() ? 64 : 128; }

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
  JpegHardware hardware_;
  std::shared_ptr<SideQueue> queue_;
  std::unique_ptr<DeviceJpegDecoder> decoder_;
  Memory scratch_;
};

}  // namespace netlap
