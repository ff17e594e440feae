#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/train/batch.h"

namespace netlap {

/// Samples by number. A sample holds what a batch does (see batch.h), without the first axis.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// At least 1.
  virtual int64_t size() const = 0;

  /// Samples share a batch only within a bucket. Bucket 0 has the largest, and none is empty.
  virtual int bucket_count() const { return 1; }
  virtual int bucket_of(int64_t /*index*/) const { return 0; }
  virtual BatchTypes sample_types(int bucket) const = 0;

  /// Its tensors have the elements that `sample_types` says, in any dtype. `variation` seeds the
  /// augmentation; without it there is none. May be called from several threads at once. Throws
  /// an InputError if this one sample cannot be read.
  virtual NamedTensors sample(int64_t index, std::optional<uint64_t> variation) const = 0;

  /// By which the user can find it: its file, or its number.
  virtual std::string name_of(int64_t index) const { return "sample " + std::to_string(index); }
};

struct Datasets {
  std::shared_ptr<const Dataset> training;
  std::shared_ptr<const Dataset> validation;  ///< null if there is none
  std::vector<std::string> classes;           ///< their names by number, if the data has names
};

}  // namespace netlap
