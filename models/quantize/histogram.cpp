#include "models/quantize/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

namespace netlap {
namespace {

/// A value's bin is its exponent and the first 8 bits of its mantissa.
constexpr int kDroppedBits = 15;
constexpr uint32_t kBins = 0x7f800000U >> kDroppedBits;
/// Stands for the count of an empty step into which outliers are clipped.
constexpr double kEmptyCount = 1e-4;

double lower_edge(uint32_t bin) { return std::bit_cast<float>(bin << kDroppedBits); }

/// Of the first `clip` bins, in `levels` steps, from the same with all later bins added to the
/// last.
double divergence(std::span<const double> counts, int clip, int levels) {
  const double all = std::accumulate(counts.begin(), counts.end(), 0.0);
  const double inside = std::accumulate(counts.begin(), counts.begin() + clip, 0.0);
  double total = 0;
  for (int level = 0; level < levels; ++level) {
    const int first = level * clip / levels;
    const std::span<const double> step = counts.subspan(first, (level + 1) * clip / levels - first);
    const double sum = std::accumulate(step.begin(), step.end(), 0.0);
    const auto filled =
        static_cast<double>(std::ranges::count_if(step, [](double n) { return n > 0; }));
    for (const double& count : step) {
      const double p = (count + (&count == &counts[clip - 1] ? all - inside : 0)) / all;
      if (p > 0) total += p * std::log(p / (sum > 0 ? sum / filled : kEmptyCount) * inside);
    }
  }
  return total;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  counts_.resize(kBins);
  for (const float value : values) {
    if (std::isfinite(value)) ++counts_[std::bit_cast<uint32_t>(std::fabs(value)) >> kDroppedBits];
  }
}

double Histogram::percentile(double percent) const {
  double left = percent / 100 * std::accumulate(counts_.begin(), counts_.end(), 0.0);
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    left -= static_cast<double>(counts_[bin]);
    if (left <= 0) return lower_edge(bin + 1);
  }
  return HUGE_VAL;
}

std::vector<double> Histogram::linear(double largest, int bins) const {
  std::vector<double> counts(bins);
  for (uint32_t bin = 1; bin < counts_.size(); ++bin) {
    if (counts_[bin] == 0) continue;
    // The count is spread evenly over the intervals that the bin overlaps.
    const double from = std::min(lower_edge(bin) / largest * bins, bins - 1.0);
    const double to = std::clamp(lower_edge(bin + 1) / largest * bins, from, 1.0 * bins);
    for (auto i = static_cast<int>(from); i < to; ++i) {
      const double overlap = std::min(to, i + 1.0) - std::max(from, 1.0 * i);
      counts[i] += static_cast<double>(counts_[bin]) * overlap / (to - from);
    }
  }
  return counts;
}

double Histogram::least_divergence(double largest, int levels) const {
  constexpr int kLinearBins = 2048;
  if (!(largest > 0)) return largest;
  std::vector<double> counts = linear(largest, kLinearBins);
  // A value that many elements share, as a plain background does, says nothing about the range. Its
  // spike would win the finest steps, so each bin is limited by its neighbours.
  const std::vector<double> spiky = counts;
  for (int i = 0; i < kLinearBins; ++i) {
    const double around =
        std::max(i > 0 ? spiky[i - 1] : 0, i + 1 < kLinearBins ? spiky[i + 1] : 0);
    counts[i] = std::min(counts[i], std::max(around, 1.0));
  }
  int best = kLinearBins;
  double least = HUGE_VAL;
  for (int clip = kLinearBins; clip >= levels; clip -= 8) {
    const double found = divergence(counts, clip, levels);
    if (found < least) std::tie(least, best) = std::pair(found, clip);
  }
  return largest * best / kLinearBins;
}

}  // namespace netlap
