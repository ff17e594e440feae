#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/tensor/shape.h"

namespace netlap {

/// Shared ownership of bytes on the host or on a device.
using Memory = std::shared_ptr<std::byte>;

/// Uninitialised, aligned to kBufferAlignment. Throws DeviceError if the machine cannot hold it.
Memory allocate_host_memory(int64_t bytes);

/// A row-major tensor in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Leaves the elements uninitialised.
  explicit Tensor(TensorType type);
  Tensor(TensorType type, Memory memory) : type_(std::move(type)), memory_(std::move(memory)) {}

  static Tensor full(TensorType type, double value);

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor({dtype_of<T>(), std::move(shape)});
    tensor.expect_count(std::ssize(values));
    std::copy(values.begin(), values.end(), tensor.values<T>().begin());
    return tensor;
  }

  /// False for a default-constructed tensor.
  explicit operator bool() const { return memory_ != nullptr; }

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t rank() const { return type_.rank(); }
  int64_t count() const { return type_.count(); }
  int64_t bytes() const { return type_.bytes(); }
  std::byte* data() const { return memory_.get(); }
  const Memory& memory() const { return memory_; }

  /// Throws unless T is the tensor's type.
  template <class T>
  std::span<T> values() const {
    expect_dtype(dtype_of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(count())};
  }

  /// The elements, converted to T.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor converted = cast(dtype_of<T>());
    const std::span<T> elements = converted.values<T>();
    return {elements.begin(), elements.end()};
  }

  /// Converts as C++ does. Shares the elements if the type is the same.
  Tensor cast(DType dtype) const;
  /// Shares the elements.
  Tensor reshaped(Shape shape) const;
  Tensor clone() const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_count(int64_t count) const;

  TensorType type_;
  Memory memory_;
};

using NamedTensors = std::map<std::string, Tensor>;

/// ‖actual − expected‖ / ‖expected‖ over all elements; NaN if either holds one.
double relative_error(const Tensor& actual, const Tensor& expected);

}  // namespace netlap
