#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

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
  using Check = std::function<void(const TrainingPlan&)>;

  /// All three must outlive it.
  StepPlans(StepWriter& writer, Compiler& compiler, VariableStore& variables)
      : writer_(writer), compiler_(compiler), variables_(variables) {}

  /// If the batch does not fit in memory, throws a DeviceError that names the largest that does.
  TrainingPlan find(const BatchTypes& batch, Purpose purpose);
  /// The same on all ranks at once, each for its own batch. Rank 0 goes first and tunes, and the
  /// others follow its choices. An evaluation of an empty batch has no executable. `check` may
  /// throw, and comes before the ranks last meet, so that they can run their plans at once.
  TrainingPlan find_together(ProcessGroup& ranks, const BatchTypes& batch, Purpose purpose,
                             const Check& check);
  const Arena& arena() const { return plans_.arena(); }

 private:
  static constexpr size_t kMaxPlans = 32;

  const TrainingPlan* cached(const BatchTypes& batch, Purpose purpose);
  TrainingPlan compile(const BatchTypes& batch, Purpose purpose);
  Program compile(const Graph& graph);
  /// Makes rank 0's choices known to the others.
  void follow(ProcessGroup& ranks, const std::string& choices);
  /// The program's arena, and its variables if they are not yet on the device.
  int64_t bytes_needed(const Program& program) const;
  /// `free` includes the present arena, which a new plan reuses or replaces.
  void expect_fit(const Program& program, int64_t free, const BatchTypes& batch, Purpose purpose);
  /// The largest that fits in `bytes`; 0 if none does, or if the model's batch size is fixed.
  int64_t largest_batch(BatchTypes batch, Purpose purpose, int64_t bytes);

  StepWriter& writer_;
  Compiler& compiler_;
  VariableStore& variables_;
  /// Rank 0's winners so far, by key; unset where the rank makes its own choices.
  std::optional<std::map<std::string, std::string>> followed_;
  PlanCache<TrainingPlan> plans_{kMaxPlans, /*small_arena_bytes=*/0};
};

}  // namespace netlap
