#include "models/quantize/smoothing.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/builder.h"

namespace netlap {
namespace {

/// Smoothing costs a multiplication, so the largest channel must be this many times the median one.
constexpr float kLeastDisparity = 4;
/// A channel that calibration hardly excited may be larger later, so none counts as less than this
/// share of the median.
constexpr float kLeastShare = 1.0F / 16;

float median_of(std::vector<float> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// For each input channel.
std::vector<float> largest_weights(const WeightedLayer& layer) {
  Builder b;
  const Value weight = b.widen(b.constant(layer.weight));
  Axes others = all_axes(b.rank(weight));
  std::erase(others, 1 - layer.channel_axis);
  return b.constant_value(b.reduce(Fn::Max, b.apply(Fn::Abs, {weight}), others))
      ->to_vector<float>();
}

}  // namespace

std::vector<float> smoothing_factors(std::span<const float> largest,
                                     std::span<const WeightedLayer* const> readers) {
  const float usual = median_of({largest.begin(), largest.end()});
  if (!(usual > 0) || std::ranges::max(largest) < kLeastDisparity * usual) return {};
  std::vector<float> weights(largest.size());
  for (const WeightedLayer* layer : readers) {
    const std::vector<float> own = largest_weights(*layer);
    if (own.size() != weights.size()) return {};  // a grouped convolution
    std::ranges::transform(own, weights, weights.begin(), std::ranges::max);
  }
  const float usual_weight = median_of(weights);
  if (!(usual_weight > 0)) return {};
  std::vector<float> factors;
  for (size_t i = 0; i < largest.size(); ++i) {
    // The square root leaves the two operands equally hard to quantise.
    factors.push_back(std::sqrt(std::max(largest[i] / usual, kLeastShare) /
                                std::max(weights[i] / usual_weight, kLeastShare)));
  }
  return factors;
}

}  // namespace netlap
