#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace netlap {

/// Counts magnitudes in bins of 0.4% each, from the least float to the largest. It therefore needs
/// no range beforehand, and calibration takes one pass over the data.
class Histogram {
 public:
  /// Values that are not finite are ignored.
  void add(std::span<const float> values);

  /// The magnitude that `percent` of the values do not exceed.
  double percentile(double percent) const;

  /// The clip, up to `largest`, at which `levels` equal steps lose the least information: that of
  /// the least Kullback-Leibler divergence between the clipped values and the quantised ones.
  double least_divergence(double largest, int levels) const;

 private:
  /// The counts in `bins` equal intervals up to `largest`, without the exact zeros.
  std::vector<double> linear(double largest, int bins) const;

  std::vector<int64_t> counts_;
};

}  // namespace netlap
