#pragma once

#include "ops/primitives/op.h"

namespace netlap {

// These stay whole until gradients have been taken, so that precision and autodiff can treat
// them as one step. They have no kernels: `decompose` spells them out for fusion.

/// (x, scale, bias) to (y, mean, variance): `y = (x - mean) / sqrt(variance + epsilon) * scale +
/// bias`, with the biased variance over `axes`. Batch, layer, instance, group and RMS norm differ
/// only in attributes and shapes. Scale and bias have x's rank and broadcast to it. They and the
/// statistics, which have size 1 on `axes`, are of type `widened(x.dtype)`.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  Axes axes;
  double epsilon = 1e-5;
  bool centered = true;  ///< if not, the mean is taken as zero
  /// This many consecutive positions of axis 1 share their statistics, which are repeated for each.
  int64_t group = 1;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
};

/// (x, w, scale, bias) to what a batch norm gives for the plain 1x1 convolution of x with w. Its
/// statistics and gradients can then come from x, which is the smaller: see
/// graph/passes/conv_norm.h.
struct ConvNorm {
  static constexpr std::string_view kName = "ConvNorm";
  double epsilon = 1e-5;
  /// How many thread blocks its sums over all positions should keep busy.
  int64_t blocks = 1;

  /// The batch norm, for tensors of this rank.
  Norm norm(int64_t rank) const;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
};

struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  int64_t axis = 0;
  bool log = false;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
};

}  // namespace netlap
