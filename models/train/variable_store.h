#pragma once

#include "graph/ir/graph.h"
#include "models/train/step_graph.h"
#include "runtime/execute/residents.h"

namespace netlap {

/// The Variables of a training run: on the device, and seen from the host by parameter name, so
/// that a saved state does not depend on the device, the precision or the packing.
class VariableStore {
 public:
  /// `writer` must outlive it.
  VariableStore(Device& device, const StepWriter& writer);

  Residents& residents() { return residents_; }
  /// False until the first `upload`. Before that, a state to restore is only kept.
  bool is_uploaded() const { return uploaded_; }
  /// Puts the Variables of a training step on the device.
  void upload(const Graph& step);

  void set_learning_rate(double rate);
  /// Weights and running statistics, in the initializers' own types.
  LazyTensors parameters();
  LazyTensors state();
  void restore(const LazyTensors& state);

  /// All ranks take rank 0's values. Each keeps a random stream of its own.
  void broadcast(ProcessGroup& ranks);
  /// The same for the Variables outside the pack. Only these can differ after a step, since each
  /// rank's batch norms track its own samples.
  void broadcast_statistics(ProcessGroup& ranks);

 private:
  /// Throws unless `given` has the names and shapes of the present state.
  void expect_like_state(const LazyTensors& given);
  /// Adds the Variables outside the pack, other than the learning rate.
  void add_unpacked(LazyTensors& values);

  const StepWriter& writer_;
  Residents residents_;
  bool uploaded_ = false;
  double learning_rate_;
  BatchTypes packed_;
  BatchTypes unpacked_;  ///< the Variables outside the pack
  LazyTensors pending_;
};

}  // namespace netlap
