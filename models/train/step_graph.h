#pragma once

#include <optional>

#include "graph/options.h"
#include "models/network.h"
#include "models/train/batch.h"
#include "models/train/parameter_pack.h"
#include "models/train/train_options.h"
#include "ops/launch/target.h"

namespace netlap {

enum class Purpose : uint8_t { Training, Evaluation };

/// The inputs are tensors of the batch, by name. The outputs of a training step are its report
/// (see update.h), a flat gradient a buffer of the pack, and with `keep_outputs` the model's
/// outputs. Those of an evaluation are [loss, labels, correct] and the model's outputs.
struct StepGraph {
  Graph graph;
  int64_t classes = 0;  ///< 0 unless the target is classes
};

/// Writes the graphs of one training run. They all share the pack that the first one decides on.
class StepWriter {
 public:
  StepWriter(Network network, TrainOptions training, CompileOptions options, const Target& target);

  const Network& network() const { return network_; }
  const TrainOptions& training() const { return training_; }
  /// Only after the first `write`, which must be for training.
  const ParameterPack& pack() const { return *pack_; }

  /// The first call gives notice of what will be trained.
  StepGraph write(const BatchTypes& batch, Purpose purpose);
  /// The model's own graph, before any pass.
  Graph import(const BatchTypes& batch, Purpose purpose) const;

 private:
  Graph forward(const BatchTypes& batch, Purpose purpose);

  Network network_;
  TrainOptions training_;
  CompileOptions options_;
  Target target_;
  std::optional<ParameterPack> pack_;
};

}  // namespace netlap
