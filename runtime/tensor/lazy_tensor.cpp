#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

LazyTensors as_lazy(const NamedTensors& tensors) {
  LazyTensors lazy;
  for (const auto& entry : tensors) {
    lazy[entry.first] = {entry.second.type(), [value = entry.second] { return value; }};
  }
  return lazy;
}

NamedTensors snapshot(const LazyTensors& tensors) {
  NamedTensors copies;
  for (const auto& [name, tensor] : tensors) {
    const Tensor value = tensor.fetch();
    copies[name] = value.memory().use_count() > 1 ? value.clone() : value;
  }
  return copies;
}

}  // namespace netlap
