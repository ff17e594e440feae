#pragma once

#include <functional>
#include <map>
#include <string>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// A tensor on a device or in a file, fetched when it is needed. A model can so be saved or
/// restored with memory for one tensor at a time.
struct LazyTensor {
  TensorType type;
  /// The result may share its source's memory, and so change when the source does.
  std::function<Tensor()> fetch;
};

using LazyTensors = std::map<std::string, LazyTensor>;

LazyTensors as_lazy(const NamedTensors& tensors);
/// Copies, which later changes of the sources do not affect.
NamedTensors snapshot(const LazyTensors& tensors);

}  // namespace netlap
