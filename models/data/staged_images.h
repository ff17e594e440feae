#pragma once

#include "models/data/image_files.h"

namespace netlap {

/// A sample, and its place in a batch.
struct BatchRow {
  int64_t row = 0;
  int64_t index = 0;
  std::optional<uint64_t> variation;
};

/// The images of one batch that the CPU has decoded, on their way to a device that resamples them.
/// Each row has a cell of pinned memory. An image too large for its cell is resampled on the CPU,
/// and the cell holds the result.
class StagedImages {
 public:
  /// The bytes that `upload` needs on the device.
  static int64_t bytes_for(const ImageFiles& files, int64_t rows);

  StagedImages(const ImageFiles& files, Device& device, int64_t rows);

  /// Throws an InputError if the file cannot be read. Threads may decode different rows at once.
  void decode(const BatchRow& row);
  /// Enqueues all that puts the rows decoded since the last call into `batch`, which like `scratch`
  /// is on the device.
  void upload(SideQueue& queue, std::byte* scratch, const Tensor& batch);

 private:
  struct Cell {
    int64_t bytes = 0;            ///< in use
    std::optional<ImageCut> cut;  ///< unless it holds the result
  };

  const ImageFiles& files_;
  Tensor pinned_;  ///< u8 [rows, bytes of a cell]
  std::vector<Cell> cells_;
};

}  // namespace netlap
