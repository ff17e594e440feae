#include "models/state/device_tensor.h"

#include "ops/launch/backend.h"
#include "runtime/base/text.h"

namespace netlap {

Tensor DeviceTensor::download() const {
  if (!backend_) fail("the DeviceTensor holds no tensor");
  Tensor value(type_);
  backend_->device().copy(value.data(), memory_.get(), value.bytes());
  backend_->device().synchronize();
  return value;
}

}  // namespace netlap
