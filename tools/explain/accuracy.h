#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "ops/launch/backend.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// What one node of the model, with those folded into it, produced in one run.
struct Probe {
  Origin origin;
  std::string key;  ///< matches this probe with its counterpart in another run
  DType dtype = DType::F32;
  double largest = 0;         ///< magnitude, over all elements; infinite if any is not finite
  Tensor sample;              ///< evenly spread elements, so that host memory stays small
  std::vector<size_t> reads;  ///< the earlier probes that feed it
};

/// Runs an imported graph once, untuned, under the precision policy in `options`. The probes are
/// in the order of execution.
std::vector<Probe> probe_layers(Graph graph, const std::vector<Tensor>& inputs,
                                const CompileOptions& options, std::shared_ptr<Backend> backend);

struct LayerError {
  std::string node;
  std::string layer;
  double error = 0;  ///< relative L2, including the error of earlier layers
};

enum class LossKind : uint8_t { Rounding, Overflow, Underflow };

/// The first layer that exceeds the tolerance.
struct AccuracyLoss {
  LayerError at;
  LossKind kind = LossKind::Rounding;
  std::string cause;
  /// A --keep-fp32 pattern for the layers at fault; empty if the error built up over many layers.
  std::string keep_fp32;
};

struct Accuracy {
  std::vector<LayerError> layers;
  std::optional<AccuracyLoss> first_loss;
};

/// The layers are those with parameters, in the order of the backward pass.
struct GradientAccuracy : Accuracy {
  double worst_error = 0;
  double loss_scale = 1;  ///< of the step that was examined
  /// The first layer whose gradients overflowed in an earlier step, at a larger scale.
  std::optional<AccuracyLoss> mended_overflow;
};

/// The layers whose values FP16 cannot hold, and those that read them.
std::vector<size_t> layers_out_of_range(const std::vector<Probe>& reference);

/// A layer has lost accuracy once its error passes `tolerance`.
Accuracy assess(const std::vector<Probe>& reference, const std::vector<Probe>& probes,
                double tolerance);

}  // namespace netlap
