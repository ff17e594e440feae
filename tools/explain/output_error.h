#pragma once

#include <optional>
#include <vector>

#include "tools/profile/step.h"

namespace netlap {

/// The outputs of an inference step, or the loss of a training step.
std::vector<Tensor> results_of(const ReadyStep& step);

bool is_finite(const Tensor& result);

/// The largest relative L2 error, and infinity for NaN. Nothing if the results cannot be paired.
std::optional<double> worst_error(const std::vector<Tensor>& results,
                                  const std::vector<Tensor>& expected);

}  // namespace netlap
