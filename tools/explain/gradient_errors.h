#pragma once

#include "models/network.h"
#include "tools/cli/arguments.h"
#include "tools/explain/accuracy.h"

namespace netlap {

/// Compares the parameters' gradients of one training step with those of a reference run. Both get
/// the same inputs, targets and dropout masks, and neither is tuned.
class GradientCheck {
 public:
  GradientCheck(Arguments reference, std::shared_ptr<Backend> backend);

  /// With dynamic loss scaling, it takes the first step whose gradients are finite, as training
  /// would.
  GradientAccuracy of(const Arguments& variant, double tolerance);

 private:
  struct Steps {
    int count = 0;
    NamedTensors first;  ///< the gradients of the first step
    NamedTensors last;
    double last_scale = 1;
  };

  /// Without a `count`, until the gradients are finite or the loss scale stays the same.
  Steps take_steps(const Arguments& arguments, std::optional<int> count) const;
  GradientAccuracy compare(const NamedTensors& found, int steps, double tolerance);

  Arguments reference_;
  Network network_;
  std::shared_ptr<Backend> backend_;
  std::map<int, NamedTensors> expected_;  ///< by the number of steps
};

}  // namespace netlap
