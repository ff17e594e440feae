#pragma once

#include "graph/ir/builder.h"

namespace netlap::onnx {

/// Keys's cubic convolution kernel at a distance that is not negative.
Value cubic_weight(Builder& b, Value distance, double a);

/// One of the neighbours, along one axis, that a sample is made from.
struct Tap {
  Value position;  ///< a whole number, in a float type
  Value weight;
};

/// The two around a position, for linear interpolation.
std::vector<Tap> linear_taps(Builder& b, Value position);

/// Sums `image` [N, C, spatial...] over each combination of the axes' taps, which are [N, 1, P],
/// into [N, C, P]. What lies outside the image counts as zero.
Value interpolate(Builder& b, Value image, const std::vector<std::vector<Tap>>& axes);

}  // namespace netlap::onnx
