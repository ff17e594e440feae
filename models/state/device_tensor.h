#pragma once

#include <memory>

#include "runtime/tensor/tensor.h"

namespace netlap {

class Backend;

/// A row-major tensor in a device's memory. It never changes, and copies share their elements.
class DeviceTensor {
 public:
  DeviceTensor() = default;
  /// `memory` is on the backend's device, and nothing may write to it any more.
  DeviceTensor(std::shared_ptr<Backend> backend, TensorType type, Memory memory);

  /// False for a default-constructed tensor.
  explicit operator bool() const { return backend_ != nullptr; }
  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  const Memory& memory() const { return memory_; }

  /// A copy in host memory.
  Tensor download() const;

 private:
  std::shared_ptr<Backend> backend_;
  Memory memory_;  ///< keeps the backend alive too, since that must free it
  TensorType type_;
};

}  // namespace netlap
