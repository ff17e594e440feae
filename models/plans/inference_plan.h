#pragma once

#include "graph/compiler.h"
#include "models/onnx/trace.h"
#include "models/plans/bind_state.h"
#include "models/plans/request.h"

namespace netlap {

/// Which part of a trace a plan runs; see segments.h.
struct Segment {
  enum class Kind : uint8_t { Whole, Front, Back };
  Kind kind = Kind::Whole;
  std::string key;

  bool operator==(const Segment&) const = default;
};

/// A compiled plan, for exact shapes or for capacities, with what it takes to run it.
class InferencePlan {
 public:
  /// Compiles the trace. The caller loads `program` as the executable.
  InferencePlan(onnx::PaddedTrace traced, Segment segment, const Network& network,
                Interface interface, Compiler& compiler, HeldInputs& state, Program& program);

  const onnx::Extents& extents() const { return extents_; }
  const Segment& segment() const { return segment_; }
  bool assumes_values() const { return !assumed_.empty(); }
  /// A quick test, which reads no input. False for a plan that takes a chance on values or on sizes
  /// that are not known yet, since the one that ran last is then the best guess.
  bool may_fit(const Request& request, const onnx::Measurements& known) const;
  /// The values of its symbols, if it suits the request as far as can be told without running it.
  /// Measured sizes that are not known yet have the values that they were traced with.
  std::optional<Shape> match(const Request& request, const onnx::Measurements& known,
                             ModelMemory& memory) const;

  /// Runs one step, waits for it, and sets the measured sizes in `symbols` and `known`. The state
  /// is not advanced. False if a guard fails: these inputs take another branch, or give another
  /// size, than the plan was made for. The Tracer's guard is not checked for the inputs that it
  /// `has_traced`, since only rounding could fail it. A back segment needs the `front` that has
  /// just run.
  bool run(const Request& request, Shape& symbols, onnx::Measurements& known, ModelMemory& memory,
           bool has_traced, const InferencePlan* front) const;

  // After a run.
  /// Makes the carried outputs the values of their inputs.
  void advance(const Shape& symbols, ModelMemory& memory) const;
  Stored output(const std::string& name, const Shape& symbols) const;

  std::shared_ptr<Executable> executable;
  /// The estimated time of the work that it was made for. Less work may deserve a smaller plan.
  double least_seconds = 0;
  double seconds = 0;  ///< the estimated time of a step, padding included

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

  /// Copies the value that this front has handed on for a back's port. False if it is not one.
  bool hand_on(const Port& port, std::byte* address) const;

  Segment segment_;
  Interface interface_;
  onnx::Extents extents_;
  Shape example_;         ///< of the symbols
  NamedTensors assumed_;  ///< inputs whose values were compiled into the plan
  bool guarded_;          ///< its last output says whether the traced control flow still holds
  bool draws_ = false;    ///< it reads the random state
  size_t measured_port_ = 0;
  BoundState state_;
  std::map<std::string, Result> results_;
};

}  // namespace netlap
