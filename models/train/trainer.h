#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/network.h"
#include "models/train/batch.h"
#include "models/train/train_options.h"
#include "runtime/execute/executable.h"
#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

class Backend;
class ProcessGroup;

struct StepResult {
  double loss = 0;           ///< before the update
  double gradient_norm = 0;  ///< before clipping; not finite if the update was skipped
  double learning_rate = 0;
  double loss_scale = 1;
  bool updated = false;  ///< false while gradients accumulate, and if they overflowed in FP16
};

struct Evaluation {
  double loss = 0;
  int64_t labels = 0;   ///< 0 unless the target is classes
  int64_t correct = 0;  ///< labels that had the highest score
};

/// An Evaluation in which each sample counts with its weight, so that batches add up exactly.
struct WeightedEvaluation {
  double loss = 0;
  double labels = 0;
  double correct = 0;
  double weight = 0;  ///< of the labels or elements that the loss is a mean over
};

/// The mode that a trained model's batch norms and dropouts are written in. netlap can train
/// either.
enum class SavedMode : uint8_t {
  Inference,  ///< running statistics and no dropout, in any runtime
  Keep,       ///< the mode that the model came in
};

/// A network on a device, for training. A step (forward, backward and update) is one program. Each
/// new set of shapes gets a plan from a bounded cache; the plans share parameters and one arena.
/// What a batch holds is described in batch.h. Not for use from several threads at once.
class Trainer {
 public:
  /// `device` is "auto", "cpu", "cuda" or "cuda:N".
  explicit Trainer(Network network, TrainOptions training = {}, const std::string& device = "auto",
                   CompileOptions options = {});
  Trainer(Network network, TrainOptions training, std::shared_ptr<Backend> backend,
          CompileOptions options);
  /// One replica of a data-parallel run. All ranks make their first `plan`, and each `step` and
  /// `evaluate`, together, and get the results of the global batch. A rank without samples passes
  /// an empty batch. At the first plan, all take rank 0's state.
  Trainer(Network network, TrainOptions training, std::shared_ptr<Backend> backend,
          CompileOptions options, std::shared_ptr<ProcessGroup> ranks);
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  Backend& backend() const;
  Device& device() const;
  ProcessGroup& ranks() const;
  const TrainOptions& training() const;
  const CompileOptions& options() const;

  /// Trains on one batch. If the loss or, beyond what loss scaling can mend, a gradient is not
  /// finite, it leaves the parameters alone and throws an InputError that names the op at fault.
  StepResult step(const NamedTensors& batch);

  /// The loss with running statistics and without dropout. Changes nothing.
  Evaluation evaluate(const NamedTensors& batch);
  WeightedEvaluation evaluate_weighted(const NamedTensors& batch);

  /// Takes effect from the next step; the schedule multiplies it.
  void set_learning_rate(double rate);

  /// Of the last evaluation, or with `keep_outputs` the last step, in the network's order.
  std::vector<Tensor> outputs() const;
  /// Of the last batch's loss, by parameter, unscaled and unclipped. An evaluation discards them.
  NamedTensors gradients() const;
  /// What training changes, by initializer name: parameters and running statistics.
  NamedTensors parameters() const;
  /// The user's own model with a copy of its current parameters.
  Network network(SavedMode mode = SavedMode::Inference) const;
  /// Writes that model, atomically, and needs memory for one parameter at most.
  void save(const std::filesystem::path& path, SavedMode mode = SavedMode::Inference) const;
  /// Throws an InputError if an update has made a parameter NaN or infinite. A step checks its loss
  /// and gradients, so only the last update can have done that unseen.
  void expect_finite_parameters() const;

  /// All that the next step depends on: `parameters`, and under names that begin with "netlap."
  /// the optimizer's moments, the loss scale, the counters and the random state.
  NamedTensors state() const;
  /// Throws an InputError, at the latest in the next step, if the state is not of this model and
  /// optimizer.
  void restore(NamedTensors state);
  /// The same two, one tensor at a time. Fetch the tensors before the next step.
  LazyTensors lazy_state() const;
  void restore_lazily(const LazyTensors& state);

  /// The step for batches of these types. Throws a DeviceError that gives the largest batch that
  /// fits if this one does not.
  std::shared_ptr<Executable> plan(const BatchTypes& types);
  /// The step with the model's `inputs` and, unless they are given, seeded random targets uploaded,
  /// and run once. For profiles: `time_steps` and `profile_ops` take it as it is.
  std::shared_ptr<Executable> plan_with_random_targets(NamedTensors inputs);
  /// Wall time spent timing candidates so far.
  double tuning_seconds() const;
  /// Wall time that steps and evaluations have spent on finding or making their plans.
  double planning_seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
