#pragma once

#include <memory>

#include "graph/compiler.h"
#include "models/plan_cache.h"
#include "models/train/step_graph.h"
#include "models/train/variable_store.h"

namespace netlap {

struct TrainingPlan {
  BatchTypes batch;
  Purpose purpose = Purpose::Training;
  int64_t classes = 0;
  std::shared_ptr<Executable> executable;
};

/// Compiles training and evaluation steps on demand, and caches them. They share one arena, and a
/// plan that needs a larger one evicts all the others, so ask for the largest batch first.
class StepPlans {
 public:
  /// All three must outlive it.
  StepPlans(StepWriter& writer, Compiler& compiler, VariableStore& variables)
      : writer_(writer), compiler_(compiler), variables_(variables) {}

  /// If the batch does not fit in memory, throws a DeviceError that names the largest that does.
  TrainingPlan find(const BatchTypes& batch, Purpose purpose);
  const Arena& arena() const { return plans_.arena(); }

 private:
  static constexpr size_t kMaxPlans = 32;

  TrainingPlan compile(const BatchTypes& batch, Purpose purpose);
  /// The program's arena, and its variables if they are not yet on the device.
  int64_t bytes_needed(const Program& program) const;
  /// `free` includes the present arena, which a new plan reuses or replaces.
  void expect_fit(const Program& program, int64_t free, const BatchTypes& batch, Purpose purpose);
  /// The largest that fits in `bytes`; 0 if none does, or if the model's batch size is fixed.
  int64_t largest_batch(BatchTypes batch, Purpose purpose, int64_t bytes);

  StepWriter& writer_;
  Compiler& compiler_;
  VariableStore& variables_;
  PlanCache<TrainingPlan> plans_{kMaxPlans, /*small_arena_bytes=*/0};
};

}  // namespace netlap
