#pragma once

#include <vector>

#include "tools/report/plot.h"

namespace netlap {

/// Maps the values on one axis of a plot to [0, 1].
class Scale {
 public:
  /// Covers those of `values` that it can show. `rounded` widens it to whole ticks, and to zero if
  /// it is linear.
  Scale(const std::vector<double>& values, bool logarithmic, bool rounded);

  static Scale horizontal(const Plot& plot);
  static Scale vertical(const Plot& plot);

  bool shows(double value) const;
  double position(double value) const;
  /// A handful of round values.
  std::vector<double> ticks() const;

 private:
  double linear_step() const;

  bool logarithmic_;
  double low_ = 0;  ///< logarithms, on a logarithmic scale
  double high_ = 1;
  double finest_ = 0;  ///< smallest tick spacing; 1 for whole-number sizes
};

}  // namespace netlap
