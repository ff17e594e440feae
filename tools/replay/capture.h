#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/files/json.h"
#include "models/network.h"
#include "models/train/train_options.h"
#include "runtime/measure/profile.h"

namespace netlap::replay {

/// A tensor as the framework computed it.
struct Expected {
  std::string name;    ///< in the ONNX model
  std::string module;  ///< whose result or weight it is
  Tensor value;
  /// How far the framework's own result moves when its weights move by a rounding error, as a root
  /// mean square. 0 if unknown.
  double noise = 0;
  int64_t step = 1;  ///< `value` is a sample: every `step`-th element
};

struct DataSet {
  std::string name;
  NamedTensors inputs;
  std::vector<Expected> outputs;
};

struct KernelTime {
  std::string name;
  double seconds = 0;
};

/// One call of one module. The first of a capture is the model's own.
struct ModuleCall {
  std::string module;
  std::vector<std::string> nodes;
  std::array<std::vector<KernelTime>, 3> kernels;  ///< by Phase
};

struct StridedInput {
  std::string name;
  Shape strides;
};

/// The same step under the framework's compiler.
struct CompiledRun {
  StepTime step;
  std::optional<double> kernel_seconds;  ///< on a GPU
};

/// How the framework ran the step.
struct FrameworkRun {
  std::string name;
  std::string version;
  std::string device;
  bool gpu = false;
  bool channels_last = false;
  Json settings;                             ///< all of them, as the manifest has them
  std::vector<StridedInput> strided_inputs;  ///< those that are not dense in a usual order
  StepTime step;
  std::vector<ModuleCall> calls;
  std::optional<CompiledRun> compiled;

  double kernel_seconds() const;
};

/// A folder in ONNX's test-data layout, and what its manifest adds if it has one.
struct Capture {
  std::string name;
  Network network;
  std::vector<DataSet> data_sets;  ///< never empty; the members below describe the first
  Precision precision = Precision::Own;
  std::optional<TrainOptions> training;
  std::vector<Expected> activations;  ///< in the order in which they were computed
  std::vector<Expected> gradients;    ///< likewise
  std::vector<Expected> updated;
  std::optional<FrameworkRun> framework;
  std::vector<std::string> notes;
};

/// Throws an InputError that names the file at fault.
Capture load_capture(const std::filesystem::path& folder);

}  // namespace netlap::replay
