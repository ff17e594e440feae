#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/cuda/libraries/cudnn.h"

namespace netlap::cuda {

/// What cuDNN plans for: a live device, or a description of one, which needs no GPU.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  std::optional<Descriptor> description;

  /// From the JSON in which cuDNN serialises a device's properties.
  static CudnnTarget described_by(const std::string& json);
};

/// One engine with its knobs set. Numbers mean something only for one pattern and cuDNN version.
struct CudnnConfig {
  int64_t engine = 0;
  std::map<int, int64_t> knobs;
  bool tensor_cores = false;
  bool deterministic = true;
  bool narrows = false;  ///< its inputs, or its partial sums
  bool compiles_at_run_time = false;

  /// "cudnn eng41_k2=4_k13=1", as cuDNN's own logs write it.
  std::string name() const;
};

/// An operation graph, and the engines that cuDNN has for it.
class CudnnEngines {
 public:
  /// Throws a DeviceError if cuDNN refuses the operations.
  CudnnEngines(const std::vector<Descriptor>& operations, CudnnTarget target);

  /// The union of heuristics A, B and the fallbacks, in that order.
  std::vector<CudnnConfig> proposed() const;
  /// Asks no heuristics, so it is quick. Nothing if `name` is not a configuration's.
  std::optional<CudnnConfig> named(const std::string& name) const;
  /// Throws a DeviceError if the engine cannot serve the graph after all.
  Descriptor plan(const CudnnConfig& config) const;

 private:
  Descriptor engine_numbered(int64_t number) const;
  std::vector<Descriptor> ask(cudnnBackendHeurMode_t mode) const;

  CudnnTarget target_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
};

}  // namespace netlap::cuda
