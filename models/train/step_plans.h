#pragma once

#include <deque>
#include <memory>

#include "graph/compiler.h"
#include "models/train/step_graph.h"
#include "models/train/variable_store.h"
#include "runtime/execute/executable.h"

namespace netlap {

struct StepPlan {
  BatchTypes batch;
  Purpose purpose = Purpose::Training;
  int64_t classes = 0;
  std::shared_ptr<Executable> executable;
};

/// The steps that were last used, compiled. They share one arena, so a plan that needs a larger
/// one replaces all the others: ask for the largest first.
class StepPlans {
 public:
  /// All three must outlive it.
  StepPlans(StepWriter& writer, Compiler& compiler, VariableStore& variables)
      : writer_(writer), compiler_(compiler), variables_(variables) {}

  /// Throws a DeviceError that gives the largest batch that fits if this one does not.
  StepPlan find(const BatchTypes& batch, Purpose purpose);
  const Arena& arena() const { return arena_; }

 private:
  StepPlan compile(const BatchTypes& batch, Purpose purpose);
  /// What a program would add to the memory that is taken apart from the arena.
  int64_t bytes_needed(const Program& program) const;
  /// `free` counts the arena.
  void expect_fit(const Program& program, int64_t free, const BatchTypes& batch, Purpose purpose);
  /// 0 if there is none, or the model's batch size is fixed.
  int64_t largest_batch(BatchTypes batch, Purpose purpose, int64_t bytes);

  StepWriter& writer_;
  Compiler& compiler_;
  VariableStore& variables_;
  Arena arena_;
  std::deque<StepPlan> plans_;  ///< the last used first
};

}  // namespace netlap
