#pragma once

#include <array>
#include <optional>

#include "ops/primitives/conv.h"

namespace netlap::cuda {

/// A convolution whose groups are too small for the tensor cores, as the depthwise kernels see it.
/// A data gradient is the convolution of dy with the mirrored filter, so its inputs are dy's. A
/// weight gradient has the description of its forward convolution.
struct DepthwiseProblem {
  /// Output o and tap t read input i where `i * up == o * down + t * dilation - pad`.
  struct Axis {
    int64_t inputs = 1;
    int64_t outputs = 1;
    int64_t taps = 1;
    int64_t down = 1;  ///< the stride of a convolution
    int64_t up = 1;    ///< the stride of a data gradient
    int64_t dilation = 1;
    int64_t pad = 0;
  };

  ConvProblem::Result result = ConvProblem::Result::Y;
  DType dtype = DType::F16;
  std::array<Axis, 4> axes;  ///< the batch, depth, height and width
  int64_t groups = 1;
  int64_t group_inputs = 1;  ///< channels
  int64_t group_outputs = 1;
  int64_t input_alignment = 0;  ///< in bytes
  int64_t output_alignment = 0;
  /// How many such problems one launch does, each with blocks of its own.
  int64_t copies = 1;
  /// What the kernel's tail loads for each result, and how many values it keeps for each channel.
  int64_t tail_bytes = 0;
  int64_t tail_values = 0;

  /// Nothing unless the call is such a convolution, or a gradient of one, on dense channels-last
  /// operands.
  static std::optional<DepthwiseProblem> of(const Call& call);

  bool is_weight_gradient() const { return result == ConvProblem::Result::W; }
  int64_t input_channels() const { return groups * group_inputs; }
  int64_t output_channels() const { return groups * group_outputs; }
  int64_t taps() const { return axes[1].taps * axes[2].taps * axes[3].taps; }
  int64_t input_positions() const;
  int64_t output_positions() const;
};

}  // namespace netlap::cuda
