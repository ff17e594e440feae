#pragma once

#include <memory>

#include "models/network.h"
#include "models/quantize/histogram.h"

namespace netlap {

class Backend;

/// What a tensor has held.
struct Observed {
  double least = 0;            ///< at most zero
  double greatest = 0;         ///< at least zero
  Histogram magnitudes;        ///< of an even sample of its elements
  std::vector<float> largest;  ///< magnitude of each channel
};

/// A float tensor of the main graph.
struct Watched {
  DType dtype = DType::F32;
  /// The axis of its channels, counted from the end.
  int64_t axis = -1;
  Tensor multiplier;  ///< if set, its product with the tensor is observed
};

/// Runs a network in its own precision, and records the values of some of its inner tensors. They
/// are reduced and sampled on the device, so little reaches the host.
class Observer {
 public:
  Observer(const Network& network, const std::map<std::string, Watched>& tensors,
           std::shared_ptr<Backend> backend);
  Observer(Observer&&) noexcept;
  Observer& operator=(Observer&&) noexcept;
  ~Observer();

  /// Throws an InputError if a tensor is not finite for these inputs.
  void observe(const NamedTensors& inputs);
  const Observed& of(const std::string& tensor) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
