#include "ops/cuda/libraries/cudnn.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "runtime/tensor/dtype_codes.h"

namespace netlap::cuda {

void check(cudnnStatus_t status, std::string_view what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("{}: {}", what, NETLAP_IMPORT(cudnn, cudnnGetErrorString)(status));
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    throw OutOfMemory(message);
  }
  throw DeviceError(message);
}

cudnnDataType_t cudnn_type(DType dtype) {
  static const DTypeCodes<cudnnDataType_t> codes{"cuDNN",
                                                 {{DType::F16, CUDNN_DATA_HALF},
                                                  {DType::BF16, CUDNN_DATA_BFLOAT16},
                                                  {DType::F32, CUDNN_DATA_FLOAT},
                                                  {DType::F64, CUDNN_DATA_DOUBLE},
                                                  {DType::I8, CUDNN_DATA_INT8},
                                                  {DType::I32, CUDNN_DATA_INT32},
                                                  {DType::F8E4M3, CUDNN_DATA_FP8_E4M3}}};
  return codes.code_of(dtype);
}

Descriptor::State::~State() {
  if (handle != nullptr) NETLAP_IMPORT(cudnn, cudnnBackendDestroyDescriptor)(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  NETLAP_CUDNN(cudnnBackendCreateDescriptor, type, &state_->handle);
}

Descriptor& Descriptor::set(Name name, Type type, int64_t count, const void* values) {
  NETLAP_CUDNN(cudnnBackendSetAttribute, get(), name, type, count, values);
  return *this;
}

Descriptor& Descriptor::set(Name name, const Shape& values) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& others) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& other : others) {
    handles.push_back(other.get());
    state_->held.push_back(other.state_);
  }
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(handles),
             static_cast<const void*>(handles.data()));
}

Descriptor& Descriptor::finalize() {
  NETLAP_CUDNN(cudnnBackendFinalize, get());
  return *this;
}

int64_t Descriptor::read(Name name, Type type, int64_t most, void* values) const {
  int64_t count = 0;
  NETLAP_CUDNN(cudnnBackendGetAttribute, get(), name, type, most, &count, values);
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::children(Name name, cudnnBackendDescriptorType_t type,
                                             int64_t most) const {
  std::vector<Descriptor> found;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < most; ++i) {
    handles.push_back(found.emplace_back(type).get());
    found.back().state_->held.push_back(state_);
  }
  const int64_t count =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles.data()));
  found.erase(found.begin() + count, found.end());
  return found;
}

}  // namespace netlap::cuda
