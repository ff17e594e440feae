#pragma once

#include <string>
#include <vector>

#include "tools/replay/capture.h"

namespace netlap::replay {

/// One tensor of netlap's against the framework's.
struct Check {
  std::string kind;  ///< "output", "activation", "gradient" or "update"
  std::string tensor;
  std::string layer;  ///< empty for an output
  double error = 0;   ///< relative L2; infinite if the shapes or the places of NaNs differ
  double tolerance = 0;

  bool agrees() const { return error <= tolerance; }
};

using Checks = std::vector<Check>;

/// The error that rounding at this precision may leave in a model's outputs.
double default_tolerance(Precision precision);

// `tolerance` is a lower bound: a tensor with a large `Expected::noise` is allowed more error.

Checks check_results(const std::string& kind, const std::vector<Tensor>& actual,
                     const std::vector<Expected>& expected, double tolerance);
Checks check_gradients(const NamedTensors& actual, const Capture& capture, double tolerance);
/// Errors are relative to the change that the step made, not to the weights.
Checks check_updates(const NamedTensors& actual, const Capture& capture, double tolerance);

/// Null if all agree.
const Check* first_failure(const Checks& checks);
/// The check with the largest ratio of error to tolerance. `checks` must not be empty.
const Check& worst(const Checks& checks);

}  // namespace netlap::replay
