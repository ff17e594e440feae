#pragma once

#include "graph/compiler.h"
#include "models/onnx/trace.h"
#include "models/plans/bind_state.h"
#include "models/plans/request.h"

namespace netlap {

/// A compiled plan, for exact shapes or for capacities, with what it takes to run it.
class InferencePlan {
 public:
  /// Compiles the trace. The caller loads `program` as the executable.
  InferencePlan(onnx::PaddedTrace traced, const Network& network, Interface interface,
                Compiler& compiler, HeldInputs& state, Program& program);

  const onnx::Extents& extents() const { return extents_; }
  bool assumes_values() const { return !assumed_.empty(); }
  /// The values of its symbols, if it suits the request as far as can be told without running it.
  std::optional<Shape> match(const Request& request, ModelMemory& memory) const;

  /// Runs one step and waits for it. The state is not advanced.
  void run(const Request& request, const Shape& symbols, ModelMemory& memory) const;
  /// The same, but false if the guard fails: these inputs take another branch, or give another
  /// size, than the plan was made for.
  bool try_run(const Request& request, const Shape& symbols, ModelMemory& memory) const;

  // After a run.
  /// Makes the carried outputs the values of their inputs.
  void advance(const Shape& symbols, ModelMemory& memory) const;
  Stored output(const std::string& name, const Shape& symbols) const;

  std::shared_ptr<Executable> executable;
  /// The least estimated time of the work that it is used for. Less work deserves a smaller plan.
  double least_seconds = 0;

 private:
  struct Result {
    size_t index = 0;  ///< among the network's outputs
    DType dtype = DType::F32;
    size_t port = 0;
    std::shared_ptr<Slot> slot;  ///< where it lies, if not at the port
  };

  void select_outputs(Graph& graph, const Network& network);
  void upload(const Port& port, const Request& request, const Shape& symbols,
              ModelMemory& memory) const;

  Interface interface_;
  onnx::Extents extents_;
  NamedTensors assumed_;  ///< inputs whose values were compiled into the plan
  bool guarded_;          ///< its last output says whether the traced control flow still holds
  bool draws_ = false;    ///< it reads the random state
  BoundState state_;
  std::map<std::string, Result> results_;
};

}  // namespace netlap
