#pragma once

#include <cudnn.h>

#include <memory>
#include <string_view>
#include <vector>

#include "ops/cuda/driver/library.h"
#include "runtime/tensor/view.h"

namespace netlap::cuda {

/// Throws a DeviceError that names `what` and cuDNN's reason.
void check(cudnnStatus_t status, std::string_view what);

#define NETLAP_CUDNN(function, ...) \
  ::netlap::cuda::check(NETLAP_IMPORT(cudnn, function)(__VA_ARGS__), #function)

/// Throws unless it is a floating-point type.
cudnnDataType_t cudnn_type(DType dtype);

/// A descriptor of cuDNN's backend API, which unlike its C++ frontend reports every engine's notes
/// and knobs. Copies share it, and it keeps alive the descriptors that were set on it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->handle; }

  Descriptor& set(Name name, Type type, int64_t count, const void* values);
  template <class T>
  Descriptor& set(Name name, Type type, T value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Name name, const Shape& values);
  Descriptor& set(Name name, const std::vector<Descriptor>& others);
  Descriptor& set(Name name, const Descriptor& other) { return set(name, std::vector{other}); }
  Descriptor& finalize();

  template <class T>
  std::vector<T> values(Name name, Type type, int64_t most) const {
    std::vector<T> found(most);
    found.resize(read(name, type, most, found.data()));
    return found;
  }
  int64_t number(Name name) const { return values<int64_t>(name, CUDNN_TYPE_INT64, 1).at(0); }
  std::vector<Descriptor> children(Name name, cudnnBackendDescriptorType_t type,
                                   int64_t most) const;

 private:
  struct State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State();

    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<std::shared_ptr<State>> held;
  };

  int64_t read(Name name, Type type, int64_t most, void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace netlap::cuda
