#pragma once

#include <optional>

#include "graph/options.h"
#include "models/network.h"
#include "models/train/batch.h"
#include "models/train/losses.h"
#include "models/train/parameter_pack.h"
#include "models/train/train_options.h"
#include "ops/launch/target.h"
#include "runtime/distributed/process_group.h"

namespace netlap {

enum class Purpose : uint8_t { Training, Evaluation };

/// The inputs are tensors of the batch, by name. The outputs of a training step are its report
/// (see update.h), a flat gradient a buffer of the pack, and with `keep_outputs` the model's
/// outputs. Those of an evaluation are [loss, labels, correct, weight] and the model's outputs.
struct StepGraph {
  Graph graph;
  int64_t classes = 0;  ///< 0 unless the target is classes
};

/// Writes the graphs of one training run. They all share the pack that the first one decides on.
class StepWriter {
 public:
  /// If `ranks` has a communicator, training steps sum their gradients over it. It must outlive the
  /// writer.
  StepWriter(Network network, TrainOptions training, CompileOptions options, const Target& target,
             const ProcessGroup* ranks = nullptr);

  const Network& network() const { return network_; }
  const TrainOptions& training() const { return training_; }
  /// Only after the first `write`, which must be for training.
  const ParameterPack& pack() const { return *pack_; }

  /// The first call gives notice of what will be trained. After it, an empty batch gives the step
  /// of a rank that has no samples: it adds zeros to the sums, and makes the same update.
  StepGraph write(const BatchTypes& batch, Purpose purpose);
  /// The training step as one rank alone would take it.
  Graph write_alone(const BatchTypes& batch);
  /// The model's own graph, before any pass.
  Graph import(const BatchTypes& batch, Purpose purpose) const;

 private:
  /// What an update takes from the forward pass, which a rank without samples does not have.
  struct Needs {
    DType loss_type = DType::F32;
    bool loss_scale = false;
    bool random_state = false;
  };

  Graph forward(const BatchTypes& batch, Purpose purpose);
  StepGraph write(const BatchTypes& batch, Purpose purpose, bool sums_over_ranks);
  Graph write_idle() const;
  /// `loss.loss` is null on a rank without samples.
  void add_backward_and_update(Builder& b, const LossValues& loss, bool sums_over_ranks) const;

  Network network_;
  TrainOptions training_;
  CompileOptions options_;
  Target target_;
  const ProcessGroup* ranks_;
  Needs needs_;
  std::optional<ParameterPack> pack_;
};

}  // namespace netlap
