#pragma once

#include "models/files/byte_source.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// An array as a file holds it. Its elements are read when they are asked for, by any thread.
struct StoredArray {
  TensorType type;
  ByteSource bytes;  ///< as many as the type takes
  bool big_endian = false;
  bool fortran_order = false;

  /// Shares the tensor's elements.
  static StoredArray of(const Tensor& tensor);

  Tensor whole() const;
  /// A range of axis 0.
  Tensor rows(int64_t first, int64_t count) const;
  /// The same array in a form from which single rows are quick to read: in memory if it is small,
  /// and else in a file in which each row is in one piece.
  StoredArray by_rows() const;
};

using StoredArrays = std::map<std::string, StoredArray>;

NamedTensors read_whole(StoredArrays arrays);

}  // namespace netlap
