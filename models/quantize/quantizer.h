#pragma once

#include <set>

#include "models/quantize/layers.h"
#include "models/quantize/observer.h"

namespace netlap {

/// How the range of an activation is chosen from its values.
enum class Calibrator : uint8_t { Max, Percentile, Entropy };

struct QuantizeOptions {
  DType to = DType::I8;  ///< or F8E4M3
  Calibrator calibrator = Calibrator::Percentile;
  double percentile = 99.999;
  /// No activation gets a zero point. Weights and 8-bit floats never have one.
  bool symmetric = false;
  /// INT8 inputs with uneven channels are evened out; see smoothing.h.
  bool smooth = true;
  /// Layers whose name or module this regular expression is found in stay in floats.
  std::string keep_float;
};

/// Post-training quantisation to standard Q/DQ. A layer's input gets one scale, and its weights one
/// for each output channel. Results and biases stay floats, but the shortcut of a residual sum
/// after a convolution is quantised too, so that a whole block can keep its activations in 8 bits.
class Quantizer {
 public:
  /// Calibrates on the batches. Throws an InputError if the network is quantised already, or has no
  /// layer to quantise.
  Quantizer(const Network& network, std::span<const NamedTensors> batches, QuantizeOptions options,
            const std::shared_ptr<Backend>& backend);

  const std::vector<WeightedLayer>& layers() const { return layers_; }
  /// The numbers of the layers that have no reason to stay in floats.
  std::set<size_t> eligible() const;

  /// The network with these of its layers quantised, by the ranges that have been observed.
  Network quantized(const std::set<size_t>& chosen) const;

 private:
  class Edit;

  void observe(std::span<const NamedTensors> batches, const std::shared_ptr<Backend>& backend);
  /// False if no tensor needs it.
  bool smooth();

  QuantizeOptions options_;
  Network network_;
  std::vector<WeightedLayer> layers_;
  std::map<std::string, Watched> tensors_;  ///< those that are quantised
  std::optional<Observer> observer_;
};

}  // namespace netlap
