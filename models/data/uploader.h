#pragma once

#include <mutex>

#include "models/data/staged_images.h"

namespace netlap {

class Backend;

/// Keeps the large tensors of a loader's batches on a device, and fills them beside the running
/// step. A `slot` is one of the batches that are in use or in preparation at one time.
class Uploader {
 public:
  /// Null if the device has no second queue or little memory to spare, or if no tensor is worth it.
  /// `files` is the data set if it is one of image files.
  static std::unique_ptr<Uploader> open(Backend& backend, const BatchTypes& largest,
                                        const ImageFiles* files, size_t slots);

  /// The device memory that it would take.
  static int64_t bytes_for(const BatchTypes& largest, const ImageFiles* files, size_t slots);

  /// The slot's device memory for that tensor, if it has any.
  Tensor place_for(size_t slot, const std::string& name, const TensorType& type) const;
  /// Null unless the device resamples images. That input then never lies in host memory.
  StagedImages* images(size_t slot) const { return slots_[slot].images.get(); }

  /// A row that repeats another.
  struct Repeat {
    int64_t row = 0;
    int64_t source = 0;
  };

  /// Returns when the slot's tensors are whole on the device, and `tensors` refers to them there.
  /// The caller has made the repeats in host memory already. May be called from any thread.
  void upload(size_t slot, NamedTensors& tensors, std::span<const Repeat> repeats);

 private:
  struct Slot {
    NamedTensors tensors;
    std::unique_ptr<StagedImages> images;
  };

  std::vector<Slot> slots_;
  std::string image_input_;
  Memory scratch_;
  std::mutex mutex_;
  std::shared_ptr<SideQueue> queue_;
};

}  // namespace netlap
