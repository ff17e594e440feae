#pragma once

#include <map>
#include <memory>

#include "runtime/execute/executable.h"

namespace netlap {

class Backend;

/// A tensor that lies in the leading corner of row-major storage. The storage may be larger on any
/// axis, and may hold FP32 numbers in 16 bits.
struct Stored {
  TensorType type;
  TensorType storage;
  Memory memory;  ///< on the host or the device

  static Stored dense(const Tensor& tensor) {
    return {tensor.type(), tensor.type(), tensor.memory()};
  }
};

/// Copies between stored tensors of one type. The rest of the target's storage may be overwritten.
class Copier {
 public:
  explicit Copier(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  Device& device() const;
  /// Uninitialised, on the device.
  Memory allocate(const TensorType& type) const;

  /// Enqueues the copy, as `Device::copy` does.
  void copy(const Stored& from, const Stored& to);
  /// These two wait for the device. The result is dense.
  Tensor download(const Stored& from);
  Stored duplicate(const Stored& from);

 private:
  /// `from` with the same storage shape, in another element type.
  Stored converted(const Stored& from, DType dtype);

  std::shared_ptr<Backend> backend_;
  std::map<std::pair<DType, DType>, std::shared_ptr<Executable>> converters_;
};

}  // namespace netlap
