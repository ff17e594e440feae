#include "tools/explain/gradient_errors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "models/onnx/document.h"
#include "models/train/trainer.h"
#include "models/train/update.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/step.h"

namespace netlap {
namespace {

/// Each step that overflows halves the loss scale.
constexpr int kMostSteps = 24;

/// Sums over the gradients of some parameters.
struct Sums {
  double squared_error = 0;
  double squared_size = 0;
  double largest = 0;
  double nonzero = 0;
  double vanished = 0;  ///< elements that are zero, although the reference's are not

  void add(const Tensor& found, const Tensor& expected) {
    const std::vector<double> values = found.to_vector<double>();
    const std::vector<double> wanted = expected.to_vector<double>();
    for (size_t i = 0; i < values.size(); ++i) {
      squared_error += (values[i] - wanted[i]) * (values[i] - wanted[i]);
      squared_size += wanted[i] * wanted[i];
      largest = std::max(largest, std::abs(wanted[i]));
      nonzero += wanted[i] != 0;
      vanished += wanted[i] != 0 && values[i] == 0;
    }
  }

  double error() const {
    if (!std::isfinite(squared_error)) return INFINITY;
    return squared_size > 0 ? std::sqrt(squared_error / squared_size) : 0;
  }
};

struct Layer {
  Source source;
  std::vector<std::string> parameters;
};

/// In the order of the backward pass. A bias is judged together with its layer's weights, since its
/// own gradient is only rounding noise if a norm or a softmax follows.
std::vector<Layer> layers_of(const Network& network, const NamedTensors& gradients) {
  std::vector<Layer> layers;
  std::set<std::string> seen;
  onnx::for_each_operation(network.document().body, [&](const onnx::Operation& operation) {
    for (const std::string& name : operation.inputs) {
      if (!gradients.contains(name) || !seen.insert(name).second) continue;
      const Source& source = operation.source;
      const bool continues =
          !layers.empty() &&
          (layers.back().source.name == source.name ||
           (!source.module.empty() && layers.back().source.module == source.module));
      if (!continues) layers.push_back({source});
      layers.back().parameters.push_back(name);
    }
  });
  std::ranges::reverse(layers);
  return layers;
}

AccuracyLoss loss_at(const LayerError& layer, const Sums& sums, double before) {
  if (std::isinf(layer.error)) {
    return {layer, LossKind::Overflow,
            fmt::format("Its gradients are not finite. In the reference they reach {:.3g}.",
                        sums.largest)};
  }
  constexpr double kManyVanished = 0.1;
  if (sums.vanished > kManyVanished * sums.nonzero) {
    return {
        layer, LossKind::Underflow,
        fmt::format(
            "{:.0f}% of its gradients have become zero. In the reference they stay below {:.1e}.",
            100 * sums.vanished / sums.nonzero, sums.largest)};
  }
  return {
      layer, LossKind::Rounding,
      fmt::format("The error of its gradients is {:.1e}, and that of the layer after it {:.1e}.",
                  layer.error, before)};
}

}  // namespace

GradientCheck::GradientCheck(Arguments reference, std::shared_ptr<Backend> backend)
    : reference_(std::move(reference)),
      network_(read_network(reference_)),
      backend_(std::move(backend)) {}

GradientCheck::Steps GradientCheck::take_steps(const Arguments& arguments,
                                               std::optional<int> count) const {
  const Network network = read_network(arguments);
  Trainer trainer(network, read_train_options(arguments), backend_,
                  without_tuning(read_compile_options(arguments)));
  trainer.set_learning_rate(0);
  const NamedTensors inputs = bind_inputs(network, read_input_sources(arguments));
  Steps steps{.last_scale = 0};
  while (steps.count < count.value_or(kMostSteps)) {
    const auto report = trainer.plan_with_random_targets(inputs)->output(0).to_vector<double>();
    if (++steps.count == 1) steps.first = trainer.gradients();
    const double scale = report[static_cast<size_t>(Reported::LossScale)];
    const bool has_settled = std::exchange(steps.last_scale, scale) == scale ||
                             std::isfinite(report[static_cast<size_t>(Reported::GradientNorm)]);
    if (!count && has_settled) break;
  }
  steps.last = steps.count == 1 ? steps.first : trainer.gradients();
  return steps;
}

GradientAccuracy GradientCheck::of(const Arguments& variant, double tolerance) {
  const Steps steps = take_steps(variant, {});
  GradientAccuracy accuracy = compare(steps.last, steps.count, tolerance);
  accuracy.loss_scale = steps.last_scale;
  if (steps.count > 1 && std::isfinite(accuracy.worst_error)) {
    accuracy.mended_overflow =
        compare(steps.first, 1, std::numeric_limits<double>::max()).first_loss;
  }
  return accuracy;
}

GradientAccuracy GradientCheck::compare(const NamedTensors& found, int steps, double tolerance) {
  if (!expected_.contains(steps)) expected_[steps] = take_steps(reference_, steps).last;
  const NamedTensors& expected = expected_[steps];
  GradientAccuracy accuracy;
  for (const auto& [source, parameters] : layers_of(network_, expected)) {
    Sums sums;
    for (const std::string& name : parameters) {
      if (found.contains(name)) sums.add(found.at(name), expected.at(name));
    }
    if (!std::isfinite(sums.squared_size)) continue;
    const double before = accuracy.layers.empty() ? 0 : accuracy.layers.back().error;
    accuracy.layers.push_back({source.name, Origin(source).layer(), sums.error()});
    accuracy.worst_error = std::max(accuracy.worst_error, sums.error());
    if (!accuracy.first_loss && sums.error() > tolerance) {
      accuracy.first_loss = loss_at(accuracy.layers.back(), sums, before);
    }
  }
  return accuracy;
}

}  // namespace netlap
