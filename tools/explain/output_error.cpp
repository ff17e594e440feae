#include "tools/explain/output_error.h"

#include <algorithm>
#include <cmath>

#include "models/train/update.h"

namespace netlap {

std::vector<Tensor> results_of(const ReadyStep& step) {
  if (step.record.training) {
    const std::vector<double> report = step.executable->output(0).to_vector<double>();
    return {Tensor::full({DType::F64, {}}, report[static_cast<size_t>(Reported::Loss)])};
  }
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < step.record.outputs.size(); ++i) {
    outputs.push_back(step.executable->output(i));
  }
  return outputs;
}

bool is_finite(const Tensor& result) {
  return std::ranges::all_of(result.to_vector<double>(), [](double x) { return std::isfinite(x); });
}

std::optional<double> worst_error(const std::vector<Tensor>& results,
                                  const std::vector<Tensor>& expected) {
  if (!std::ranges::equal(results, expected, {}, &Tensor::shape, &Tensor::shape)) return {};
  double worst = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    const double error = relative_error(results[i], expected[i]);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

}  // namespace netlap
