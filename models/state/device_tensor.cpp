#include "models/state/device_tensor.h"

#include "ops/launch/backend.h"
#include "runtime/base/text.h"

namespace netlap {

DeviceTensor::DeviceTensor(std::shared_ptr<Backend> backend, TensorType type, Memory memory)
    : backend_(std::move(backend)), type_(std::move(type)) {
  struct Owner {
    std::shared_ptr<Backend> backend;
    Memory memory;
  };
  const auto owner = std::make_shared<Owner>(Owner{backend_, std::move(memory)});
  memory_ = Memory(owner, owner->memory.get());
}

Tensor DeviceTensor::download() const {
  if (!backend_) fail("the DeviceTensor holds no tensor");
  Tensor value(type_);
  backend_->device().copy(value.data(), memory_.get(), value.bytes());
  backend_->device().synchronize();
  return value;
}

}  // namespace netlap
