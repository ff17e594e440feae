#include "tools/replay/agreement.h"

#include <cmath>
#include <limits>
#include <set>

namespace netlap::replay {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNoiseMargin = 3;

double root_mean(double squares, size_t count) {
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

/// The root mean square of the finite elements.
double size_of(const Tensor& tensor) {
  double squares = 0;
  for (const double value : tensor.to_vector<double>()) {
    if (std::isfinite(value)) squares += value * value;
  }
  return root_mean(squares, tensor.count());
}

/// The root mean square of the difference. A NaN or an infinity matches only the same value.
double distance(const Tensor& a, const Tensor& b) {
  if (!a || a.shape() != b.shape()) return kInfinity;
  const std::vector<double> left = a.to_vector<double>();
  const std::vector<double> right = b.to_vector<double>();
  double squares = 0;
  for (size_t i = 0; i < left.size(); ++i) {
    if (left[i] == right[i] || (std::isnan(left[i]) && std::isnan(right[i]))) continue;
    squares += (left[i] - right[i]) * (left[i] - right[i]);
  }
  return std::isnan(squares) ? kInfinity : root_mean(squares, left.size());
}

Check check(std::string kind, const Tensor& actual, const Expected& expected, double scale,
            double tolerance) {
  if (scale == 0 || !std::isfinite(scale)) scale = 1;
  return {std::move(kind), expected.name, expected.module, distance(actual, expected.value) / scale,
          std::max(tolerance, kNoiseMargin * expected.noise / scale)};
}

Tensor find(const NamedTensors& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? Tensor() : found->second;
}

/// A relative error of e in the forward pass flips about a fraction e of the ReLU masks. Each flip
/// changes a whole term of the gradient, so its relative L2 error is about sqrt(e).
double gradient_tolerance(double tolerance) { return std::sqrt(tolerance); }

}  // namespace

double default_tolerance(Precision precision) {
  if (precision == Precision::Bf16) return 5e-2;
  return precision == Precision::Fp16 || precision == Precision::Tf32 ? 1e-2 : 1e-4;
}

Checks check_results(const std::string& kind, const std::vector<Tensor>& actual,
                     const std::vector<Expected>& expected, double tolerance) {
  Checks checks;
  for (size_t i = 0; i < expected.size(); ++i) {
    checks.push_back(check(kind, actual.at(i), expected[i], size_of(expected[i].value), tolerance));
  }
  return checks;
}

Checks check_gradients(const NamedTensors& actual, const Capture& capture, double tolerance) {
  // The gradient of a bias before a normalisation is zero but for rounding, so it is measured
  // against that of its module's weight.
  std::map<std::string, double> floors;
  for (const Expected& gradient : capture.gradients) {
    floors[gradient.module] = std::max(floors[gradient.module], size_of(gradient.value) / 10);
  }
  Checks checks;
  for (const Expected& gradient : capture.gradients) {
    const double scale = std::max(size_of(gradient.value), floors[gradient.module]);
    checks.push_back(check("gradient", find(actual, gradient.name), gradient, scale,
                           gradient_tolerance(tolerance)));
  }
  return checks;
}

Checks check_updates(const NamedTensors& actual, const Capture& capture, double tolerance) {
  // Adam turns a gradient that is only rounding noise into a full-sized step, so skip those.
  std::set<std::string> arbitrary;
  NamedTensors zeros;
  for (const Expected& gradient : capture.gradients) {
    zeros[gradient.name] = Tensor::full(gradient.value.type(), 0);
  }
  for (const Check& check : check_gradients(zeros, capture, tolerance)) {
    if (check.agrees()) arbitrary.insert(check.tensor);
  }
  const NamedTensors initial = capture.network.initializers();
  Checks checks;
  for (Expected updated : capture.updated) {
    if (arbitrary.contains(updated.name)) continue;
    // A small update can be dominated by the rounding of the new weight.
    updated.noise = std::max(updated.noise, size_of(updated.value) * 0x1p-24);
    const double change = distance(find(initial, updated.name), updated.value);
    checks.push_back(check("update", find(actual, updated.name), updated, change,
                           gradient_tolerance(tolerance)));
  }
  return checks;
}

const Check* first_failure(const Checks& checks) {
  const auto found = std::ranges::find_if_not(checks, &Check::agrees);
  return found == checks.end() ? nullptr : &*found;
}

const Check& worst(const Checks& checks) {
  return *std::ranges::max_element(checks, {},
                                   [](const Check& c) { return c.error / c.tolerance; });
}

}  // namespace netlap::replay
