#pragma once

#include <cstddef>
#include <map>

namespace netlap {

struct Call;

/// The numbers in [low, high). For an integer type, the whole numbers among them.
struct Interval {
  double low = -1;
  double high = 1;

  static Interval around_zero(double radius) { return {-radius, radius}; }
};

/// The random inputs on which two right engines for an op agree, so that the tuner can compare
/// them. An op for which noise in [-1, 1) will not do states them in a member function
/// `TrialInputs trial_inputs(Types inputs) const`.
struct TrialInputs {
  /// By the input's number. Other floats are drawn from [-1, 1), and other indices are zero.
  std::map<size_t, Interval> ranges;
  /// How much further apart right results may be than those of a single product, for an op whose
  /// engines round intermediate values.
  double tolerance_factor = 1;

  static TrialInputs of(const Call& call);
};

}  // namespace netlap
