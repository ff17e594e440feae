#pragma once

#include "models/model.h"
#include "models/plan_cache.h"
#include "models/plans/capacities.h"
#include "models/plans/inference_plan.h"
#include "models/plans/shape_history.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap {

/// A plan that has just run. It stays valid until the Planner is used again.
struct Ran {
  const InferencePlan* plan = nullptr;
  Shape symbols;
};

/// Finds or makes the plan for each call of a Model, and runs it.
class Planner {
 public:
  Planner(const Network& network, Compiler& compiler, ModelMemory& memory);

  /// Takes the first of these that there is: a cached plan for the exact shapes; unless those
  /// recur, a cached or a new plan for capacities; a new plan for the exact shapes.
  Ran run(const Request& request, Lengths lengths);
  Ran run_exact(const Request& request);
  /// A plan for the exact shapes that reads no input on the host. It may find none, and compiles
  /// one only for shapes that a plan for capacities has run lately.
  Ran rerun(const Request& request);

  double seconds() const { return seconds_; }
  int64_t plans_made() const { return plans_made_; }

 private:
  using Plans = PlanCache<InferencePlan>;

  /// One request, and what has been learnt about it so far.
  struct Attempt {
    const Request& request;
    onnx::Measurements known;
    std::vector<onnx::Refusal> refusals;
    /// The front segment that has run, if one has. Making another invalidates it.
    const InferencePlan* front = nullptr;
    bool guesses = true;  ///< a trace takes the sizes that are not known from the last call
    bool guard_failed = false;
  };

  Ran run_padded(Attempt& attempt, Lengths lengths);
  /// Makes and runs the plans for a trace. Nothing if it turns out not to suit the inputs.
  Ran run_traced(onnx::PaddedTrace traced, Attempt& attempt);
  /// Tries the plans that are `wanted`, or all.
  Ran run_cached(Plans& plans, Attempt& attempt,
                 const std::function<bool(const InferencePlan&)>& wanted = {});
  /// The same, starting with the quickest plan that the sizes fit.
  Ran run_closest(Plans& plans, Attempt& attempt,
                  const std::function<bool(const InferencePlan&)>& wanted);
  /// A whole plan, or a back segment for the front that has run.
  Ran run_cached_padded(Attempt& attempt);
  Ran run_new_exact(Attempt& attempt);
  /// It has no plan if a guard fails.
  Ran run_new(Plans& plans, onnx::PaddedTrace traced, Segment segment, Attempt& attempt);
  /// Nothing if all that could be padded is refused.
  std::optional<onnx::PaddedTrace> trace_padded(Attempt& attempt, onnx::InputAxes axes);
  Capacities::Traced trace(const NamedTensors& inputs, const onnx::InputAxes& axes, bool measures,
                           Attempt& attempt);
  NamedTensors on_host(const Request& request);

  const Network& network_;
  Compiler& compiler_;
  ModelMemory& memory_;
  ShapeHistory history_;
  Capacities capacities_;
  ConstantMemo memo_;
  Plans exact_;
  Plans padded_;
  Plans fronts_;
  onnx::Measurements last_measured_;
  bool may_measure_ = true;
  bool has_measured_;  ///< equal shapes then do not mean equal sizes, so none is promoted
  double seconds_ = 0;
  int64_t plans_made_ = 0;
};

}  // namespace netlap
