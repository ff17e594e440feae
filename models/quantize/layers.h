#pragma once

#include <optional>

#include "models/network.h"

namespace netlap {

/// A Conv, Gemm or MatMul of the main graph whose second input is constant.
struct WeightedLayer {
  /// The sum of a convolution's result and an earlier tensor, as in a ResNet block.
  struct Residual {
    std::string sum;  ///< the Add's output
    size_t input = 0;
    std::string shortcut;  ///< that input of the Add
    /// The layer that makes the shortcut for this sum alone, if any.
    std::optional<size_t> maker;
  };

  Source source;
  std::string input;
  std::string output;
  std::string weight_name;
  Tensor weight;
  int64_t channel_axis = 0;  ///< of the weight
  /// The axis of the input that the weights are summed over, counted from its end.
  int64_t input_axis = -1;
  bool pads = false;
  std::optional<Residual> residual;
  /// Why 8 bits would do it more harm than good; empty if they would not.
  std::string stays_float;
};

/// In the order of the graph, as it is for inputs like these. Other operators that multiply by
/// weights come last, with only their `source` and the reason why they stay in floats.
std::vector<WeightedLayer> find_weighted_layers(const Network& network, const NamedTensors& inputs);

}  // namespace netlap
