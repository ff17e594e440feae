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
  std::string key;  ///< the same in two runs only if they compute the same thing here
  DType dtype = DType::F32;
  double largest = 0;         ///< magnitude, over all elements; infinite if any is not finite
  Tensor sample;              ///< evenly spread elements, so that host memory stays small
  std::vector<size_t> reads;  ///< the earlier probes whose values it takes
};

/// Runs an imported graph once, untuned, under the precision policy in `options`. The probes are
/// in the order of execution.
std::vector<Probe> probe_layers(Graph graph, const std::vector<Tensor>& inputs,
                                const CompileOptions& options, std::shared_ptr<Backend> backend);

struct LayerError {
  std::string node;
  std::string layer;
  double error = 0;  ///< relative L2, with all that earlier layers passed on
};

/// The first layer to go wrong.
struct Breakdown {
  LayerError at;
  bool overflow = false;
  std::string cause;
  /// A value for --keep-fp32 that holds the layers concerned back; empty if all share the blame.
  std::string keep_fp32;
};

struct Accuracy {
  std::vector<LayerError> layers;
  std::optional<Breakdown> first_loss;
};

/// A layer has lost accuracy once its error passes `tolerance`.
Accuracy assess(const std::vector<Probe>& reference, const std::vector<Probe>& probes,
                double tolerance);

}  // namespace netlap
